// Calls to the page's own server, with its token, and failures in plain words.

class Refusal extends Error {
  constructor(message, status, body) {
    super(message);
    Object.assign(this, { status, body });
  }
}

let signingIn = null;

/** Ask for the token, and wait until one is given. All calls that lack it share one question. */
function signIn() {
  return (signingIn ??= new Promise((resolve) => {
    const form = byId("sign-in");
    form.hidden = false;
    byId("token-problem").textContent = sessionStorage.token ? "The server does not accept that token. Check it, and try again." : "";
    byId("token").select();
    byId("token").focus();
    form.onsubmit = (event) => {
      event.preventDefault();
      // No token has other characters, and a header could not carry them.
      sessionStorage.token = byId("token").value.trim().replace(/[^!-~]/g, "?") || "?";
      form.hidden = true;
      signingIn = null;
      resolve();
    };
  }));
}

/** Call a route and give its JSON. A `body` is posted: a form as it is, and anything else as JSON. */
async function call(path, body) {
  const token = sessionStorage.token, isJson = body !== undefined && !(body instanceof FormData);
  const headers = { ...(token && { Authorization: `Bearer ${token}` }), ...(isJson && { "Content-Type": "application/json" }) };
  const options = { headers, method: body === undefined ? "GET" : "POST", body: isJson ? JSON.stringify(body) : body };
  const answer = await fetch(path, options).catch(() => {
    throw new Refusal("The server does not answer. It may have been stopped; start it again to go on.", 0);
  });
  if (answer.status === 401) {
    if (token === sessionStorage.token) await signIn();
    return call(path, body);
  }
  const content = await answer.json().catch(() => null);
  if (answer.ok && content !== null) return content;
  throw new Refusal(content?.detail ?? `The server failed, with the status ${answer.status}. See its output.`, answer.status, content);
}
