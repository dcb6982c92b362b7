// What all parts of the page build with. Whatever comes from a user or the server goes in as text, never as markup.

const MOST_NOTICES = 3;
const NOTICE_MS = 10_000;

/** @param {string} id */
export const part = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** An input or a select. @param {string} id */
export const field = (id) => /** @type {HTMLInputElement} */ (part(id));

/** @param {string} tag @param {string} className @param {...(string | Node)} children */
export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

/** @param {string} text @param {() => unknown} action */
export function button(text, action) {
  return Object.assign(document.createElement("button"), { type: "button", textContent: text, onclick: action });
}

/** @param {string} text @param {string} href */
export const link = (text, href) => Object.assign(document.createElement("a"), { textContent: text, href });

/** @param {unknown} error */
export const explain = (error) => (error instanceof Error ? error.message : String(error));

/** Shows `text` over the page, so that nothing moves. @param {string} text @param {boolean} [stays] */
export function notify(text, stays = false) {
  const notices = part("notices");
  const notice = element("p", "notice", element("span", "", text));
  notice.append(button("Dismiss", () => notice.remove()));
  [...notices.children].find((other) => other.firstChild?.textContent === text)?.remove();
  notices.append(notice);
  if (notices.children.length > MOST_NOTICES) notices.firstChild?.remove();
  if (!stays) setTimeout(() => notice.remove(), NOTICE_MS);
}

/** @param {unknown} error */
export const complain = (error) => notify(explain(error), true);

/** @param {string} question @param {string} verb @returns {Promise<boolean>} */
export function ask(question, verb) {
  const dialog = /** @type {HTMLDialogElement} */ (part("question"));
  part("question-text").textContent = question;
  part("agree").textContent = verb;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}

/** Leaves a list alone if it would show the same, so that it keeps the focus. @param {string} id @param {Node[][]} rows */
export function fillList(id, rows) {
  const list = element("ul", "", ...rows.map((row) => element("li", "", ...row)));
  if (list.innerHTML !== part(id).innerHTML) part(id).replaceChildren(...list.children);
}

/** `crypto.randomUUID` is missing on plain HTTP. */
export function randomId() {
  return Array.from(crypto.getRandomValues(new Uint8Array(12)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}
