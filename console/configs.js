// The console's pane that shows the configuration by which each MCP client connects to this server. page.js sets it up.

import { byId, inputById, notify } from "./dom.js";
import { callConsole } from "./server.js";

export async function setUpConfigs() {
  /** @type {{label: string, advice: string, text: string}[]} */
  const configs = await callConsole("GET", "configs");
  const show = () => {
    const { advice, text } = configs[Number(inputById("client").value)];
    byId("advice").textContent = advice;
    byId("config").textContent = text;
  };
  byId("client").replaceChildren(...configs.map(({ label }, index) => new Option(label, String(index))));
  byId("client").onchange = show;
  show();
  byId("copy").onclick = async () => {
    try {
      await navigator.clipboard.writeText(byId("config").textContent ?? "");
      notify("Copied.");
    } catch {
      // Pages on plain HTTP have no clipboard, except on loopback.
      getSelection()?.selectAllChildren(byId("config"));
      notify("Selected: press Ctrl+C.");
    }
  };
}
