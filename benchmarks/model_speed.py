"""The model alone, from prepared pixels to embeddings, beside OpenVINO at its fastest precision on this processor.

Usage: model_speed.py [MODEL].
"""

import sys
from dataclasses import replace

import numpy as np
import torch
import transformers
from common import heading, machine, row, scaled, timed
from PIL import Image
from suites import data_folder

from embedding_density.models.fingerprint import load_recorded
from embedding_density.models.inference import run_models

sys.modules["openvino_telemetry"] = None  # OpenVINO then reports nothing
import openvino  # noqa: E402

IMAGES, ROUNDS = scaled(32, 4), scaled(2, 1)


class Pooled(torch.nn.Module):
    def __init__(self, name):
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32)

    def forward(self, pixels):
        return self.model(pixels).pooler_output


def in_openvino(module, pixels, batch):
    converted = openvino.convert_model(torch.export.export(module, (pixels[:batch],)))
    settings = {"NUM_STREAMS": str(torch.get_num_threads()), "PERFORMANCE_HINT": "THROUGHPUT"}
    compiled = openvino.compile_model(converted, "CPU", settings)
    queue, outputs = openvino.AsyncInferQueue(compiled), {}
    queue.set_callback(lambda request, number: outputs.update({number: request.get_output_tensor().data.copy()}))

    def run():
        for number, part in enumerate(pixels.split(batch)):
            queue.start_async(part.numpy(), number)
        queue.wait_all()
        return np.concatenate([outputs[number] for number in sorted(outputs)])

    return f"OpenVINO {compiled.get_property('INFERENCE_PRECISION_HINT').get_type_name()}, batches of {batch}", run


def main(name):
    print(machine())
    model, module = load_recorded(name, "embedder", "cpu").model, Pooled(name).eval()
    files = sorted((data_folder() / "photos").iterdir())[:IMAGES]
    pixels = torch.stack([model.prepare(Image.open(file).convert("RGB")) for file in files])
    # Each is a single pixel that holds its own number, so that nothing is left to decode or resize.
    numbers = [Image.new("RGB", (1, 1), number) for number in range(IMAGES)]
    models = {"embedder": replace(model, prepare=lambda image: pixels[image.getpixel((0, 0))[0]])}
    sides = {
        "ours": lambda: np.concatenate(
            [batch.outputs["embedder"] for batch in run_models(models, numbers, range(IMAGES))]
        ),
        **dict(in_openvino(module, pixels, batch) for batch in (1, 4)),
    }
    with torch.inference_mode():
        expected = module(pixels)
    runs = [{side: timed(run) for side, run in sides.items()} for _ in range(ROUNDS)]
    best = {side: min(run[side][0] for run in runs) for side in sides}
    heading(name, "images a second", "ours is", "lowest cosine to float32")
    for side, seconds in best.items():
        cosine = torch.cosine_similarity(expected, torch.from_numpy(runs[0][side][1])).min()
        row(
            side, f"{IMAGES / seconds:.2f}", "" if side == "ours" else f"{seconds / best['ours']:.2f}x", f"{cosine:.5f}"
        )


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "facebook/dinov2-base")
