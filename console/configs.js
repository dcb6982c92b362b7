// The pane that shows each client's config.

import { field, notify, part } from "./dom.js";
import { call } from "./server.js";

export async function setUpConfigs() {
  /** @type {{label: string, advice: string, text: string}[]} */
  const configs = await call("GET", "configs");
  const show = () => {
    const { advice, text } = configs[Number(field("client").value)];
    part("advice").textContent = advice;
    part("config").textContent = text;
  };
  part("client").replaceChildren(...configs.map(({ label }, index) => new Option(label, String(index))));
  part("client").onchange = show;
  show();
  part("copy").onclick = async () => {
    try {
      await navigator.clipboard.writeText(part("config").textContent ?? "");
      notify("Copied.");
    } catch {
      // Pages on plain HTTP have no clipboard, except on loopback.
      getSelection()?.selectAllChildren(part("config"));
      notify("Selected: press Ctrl+C.");
    }
  };
}
