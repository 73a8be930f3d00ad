"""Binary logistic regression with a Gaussian prior on the weights, and Platt scaling."""

import numpy as np
from scipy.special import expit, logit

from ..arrays import Bools, Floats


def fit_logistic(features: Floats, targets: Floats, prior: Floats, l2_strength: Floats) -> Floats:
    """Minimize log loss + sum(l2_strength * (weights - prior)^2) / 2, by damped Newton steps."""

    def loss(weights: Floats) -> float:
        scores = features @ weights
        return float((np.logaddexp(0, scores) - targets * scores).sum() + l2_strength @ (weights - prior) ** 2 / 2)

    weights, current = prior, loss(prior)
    for _ in range(50):
        chances = expit(features @ weights)
        gradient = features.T @ (chances - targets) + l2_strength * (weights - prior)
        step = np.linalg.solve((features.T * (chances * (1 - chances))) @ features + np.diag(l2_strength), gradient)
        while (lower := loss(weights - step)) > current and np.abs(step).max() > 1e-9:
            step /= 2
        weights, gain, current = weights - step, current - lower, lower
        if gain < 1e-7:
            break
    return weights


def fit_probability_map(log_odds: Floats, correct: Bools) -> Floats:
    """Fit the slope and offset of Platt scaling. The slope is positive, so the order of the scores is kept."""
    matrix = np.column_stack([log_odds, np.ones_like(log_odds)])
    fitted = fit_logistic(matrix, correct.astype(float), np.array([1.0, 0.0]), np.array([4.0, 0.25]))
    accuracy = (correct.sum() + 1) / (len(correct) + 2)
    return fitted if fitted[0] > 1e-3 else np.array([1e-3, logit(accuracy) - 1e-3 * log_odds.mean()])
