// DOM helpers for all of the web console. Whatever comes from a user or the server goes in as text, never as markup.

const MAX_NOTICES = 3;
const NOTICE_DURATION_MS = 10_000;

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** Returns the input or the select with that id. @param {string} id */
export const inputById = (id) => /** @type {HTMLInputElement} */ (byId(id));

/** @param {string} tag @param {string} className @param {...(string | Node)} children */
export function element(tag, className, ...children) {
  const created = Object.assign(document.createElement(tag), { className });
  created.append(...children);
  return created;
}

/** @param {string} text @param {() => unknown} action */
export function button(text, action) {
  return Object.assign(document.createElement("button"), { type: "button", textContent: text, onclick: action });
}

/** @param {string} text @param {string} href */
export const link = (text, href) => Object.assign(document.createElement("a"), { textContent: text, href });

/** @param {unknown} error */
export const errorMessage = (error) => (error instanceof Error ? error.message : String(error));

/**
 * Shows a notice over the page, so that nothing moves. It goes away by itself unless it is persistent.
 * @param {string} text
 * @param {boolean} [isPersistent]
 */
export function notify(text, isPersistent = false) {
  const notices = byId("notices");
  const notice = element("p", "notice", element("span", "", text));
  notice.append(button("Dismiss", () => notice.remove()));
  [...notices.children].find((other) => other.firstChild?.textContent === text)?.remove();
  notices.append(notice);
  if (notices.children.length > MAX_NOTICES) notices.firstChild?.remove();
  if (!isPersistent) setTimeout(() => notice.remove(), NOTICE_DURATION_MS);
}

/** @param {unknown} error */
export const notifyError = (error) => notify(errorMessage(error), true);

/**
 * Shows a modal question, and resolves to whether the user agreed.
 * @param {string} question
 * @param {string} confirmLabel
 * @returns {Promise<boolean>}
 */
export function askToConfirm(question, confirmLabel) {
  const dialog = /** @type {HTMLDialogElement} */ (byId("question"));
  byId("question-text").textContent = question;
  byId("agree").textContent = confirmLabel;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}

/**
 * Replaces a list's rows. It leaves the list alone if it would show the same, so that the list keeps the focus.
 * @param {string} id
 * @param {Node[][]} rows
 */
export function fillList(id, rows) {
  const list = element("ul", "", ...rows.map((row) => element("li", "", ...row)));
  if (list.innerHTML !== byId(id).innerHTML) byId(id).replaceChildren(...list.children);
}

/** Returns 24 random hex digits. `crypto.randomUUID` is missing on plain HTTP. */
export function randomId() {
  return Array.from(crypto.getRandomValues(new Uint8Array(12)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}
