// The console's page. What the server sends goes in as text, or as a raster image, and never as markup.
/* global Connection, Unauthorized, clientConfigs */

const PICTURE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const transports = (document.body.dataset.transports ?? "").split(" ");
const needsToken = document.body.dataset.access === "token";
const useSse = transports.includes("sse");

/** @param {string} id */
const part = (id) => /** @type {HTMLElement & {value: string}} */ (document.getElementById(id));
const editor = /** @type {HTMLTextAreaElement} */ (part("code"));

/** @type {Promise<Connection> | undefined} */
let connection;
let token = "";
/** @type {string[]} */
const past = [];
let recalled = 0;

/** @param {string} tag @param {string} className @param {string} [text] */
function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

/** @param {unknown} error */
const explain = (error) => (error instanceof Error ? error.message : String(error));

/** @param {string} text */
function note(text) {
  part("cells").append(element("p", "note", text));
  part("editor").scrollIntoView({ block: "nearest" });
}

/** @param {boolean} asksForToken */
function show(asksForToken) {
  const changes = part(asksForToken ? "login" : "notebook").hidden;
  part("login").hidden = !asksForToken;
  part("notebook").hidden = asksForToken;
  if (changes) part(asksForToken ? "token" : "code").focus();
}

/** The open connection, or else a new one. */
function connect() {
  return (connection ??= Connection.open(useSse, token).then(
    (opened) => {
      opened.onclose = () => {
        connection = undefined;
        part("status").textContent = "Disconnected";
        note("The connection ended, and its variables with it. The next run starts a new session.");
      };
      part("status").textContent = `Connected over ${useSse ? "SSE" : "streamable HTTP"}`;
      show(false);
      return opened;
    },
    (error) => {
      const asksForToken = needsToken && (error instanceof Unauthorized || part("notebook").hidden === true);
      connection = undefined;
      part("status").textContent = asksForToken ? "Not signed in" : explain(error);
      show(asksForToken);
      throw error;
    },
  ));
}

/** @param {Result} result */
function render({ content, isError }) {
  return content.map(({ type, text, data, mimeType = "" }) =>
    type === "image" && PICTURE_TYPES.includes(mimeType)
      ? Object.assign(new Image(), { src: `data:${mimeType};base64,${data}`, alt: "A picture that the code made" })
      : element("pre", isError ? "output error" : "output", text),
  );
}

async function run() {
  const code = editor.value;
  if (!code.trim()) return;
  recalled = past.push(code);
  editor.value = "";
  editor.focus();
  const [cell, progress] = [element("section", "cell"), element("pre", "note", "running")];
  cell.ariaBusy = "true";
  cell.append(element("pre", "source", code), progress);
  part("cells").append(cell);
  part("editor").scrollIntoView({ block: "nearest" });
  try {
    const result = await (await connect()).call("run_python", { code }, (text) => (progress.textContent = text));
    progress.replaceWith(...render(result));
  } catch (error) {
    progress.replaceWith(element("pre", "output error", explain(error)));
    editor.value ||= code;
  }
  await Promise.allSettled([...cell.querySelectorAll("img")].map((picture) => picture.decode()));
  cell.ariaBusy = "false";
  part("editor").scrollIntoView({ block: "nearest" });
}

/** @param {"interrupt" | "reset"} action */
async function manage(action) {
  try {
    const { content, isError } = await (await connect()).call("manage_session", { action });
    if (isError) note(content[0].text ?? "");
    else if (action === "reset") note("The session was reset.");
  } catch (error) {
    note(explain(error));
  }
}

/** Steps through earlier cells, unless that would discard what was typed. @param {number} step */
function recall(step) {
  const atEdge = !(step < 0 ? editor.value.slice(0, editor.selectionStart) : editor.value.slice(editor.selectionEnd)).includes("\n");
  const next = recalled + step;
  if (!atEdge || next < 0 || next > past.length || (editor.value && editor.value !== past[recalled])) return false;
  recalled = next;
  editor.value = past[next] ?? "";
  return true;
}

editor.onkeydown = (event) => {
  if (event.isComposing) return;
  if (event.key === "Enter" && (event.shiftKey || event.ctrlKey || event.metaKey)) run();
  else if (event.key === "Escape") manage("interrupt");
  else if (event.shiftKey || !((event.key === "ArrowUp" && recall(-1)) || (event.key === "ArrowDown" && recall(1)))) return;
  event.preventDefault();
};
part("editor").onsubmit = (event) => {
  event.preventDefault();
  run();
};
part("interrupt").onclick = () => manage("interrupt");
part("reset").onclick = () => manage("reset");
part("login").onsubmit = (event) => {
  event.preventDefault();
  [token, part("token").value] = [part("token").value.trim(), ""];
  const refuse = (/** @type {string} */ reason) => (part("refusal").textContent = reason);
  if (!/^[!-~]+$/.test(token)) return refuse("A token is ASCII without spaces.");
  return connect().then(() => refuse(""), (error) => refuse(explain(error)));
};

const configs = clientConfigs(transports, needsToken);
part("client").append(...Object.keys(configs).map((name) => new Option(name)));
const showConfig = () => {
  part("config").textContent = configs[part("client").value];
  part("copied").textContent = "";
};
part("client").onchange = showConfig;
part("copy").onclick = async () => {
  try {
    await navigator.clipboard.writeText(configs[part("client").value]);
    part("copied").textContent = "Copied.";
  } catch {
    // Pages on plain HTTP have no clipboard, except on loopback.
    getSelection()?.selectAllChildren(part("config"));
    part("copied").textContent = "Selected: press Ctrl+C.";
  }
};
showConfig();

addEventListener("pagehide", () => connection?.then((opened) => opened.close()));
// The page itself shows a failure.
connect().catch(() => {});
