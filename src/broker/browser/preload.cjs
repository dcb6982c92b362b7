// Patches how Playwright's driver starts and kills Chromium. driver.rs has Node.js load this before the driver's code.
/* global process */

const childProcess = require("node:child_process");

const { spawn } = childProcess;
const { kill } = process;
const DISABLE = "--disable-features=";

/**
 * Merges all `--disable-features` lists, since Chromium heeds only the last and the driver adds one of its own.
 * @param {string[]} args
 */
function joinFeatures(args) {
  const lists = args.filter((arg) => arg.startsWith(DISABLE)).map((arg) => arg.slice(DISABLE.length));
  return args.map((arg) => (arg.startsWith(DISABLE) ? DISABLE + lists.join(",") : arg));
}

/**
 * The driver would give Chromium a process group of its own, which could outlive a server that is killed.
 * @param {string} command @param {string[]} args @param {object} options
 */
childProcess.spawn = (command, args, options) => spawn(command, joinFeatures(args), { ...options, detached: false });

/**
 * The driver kills Chromium's process group, by a negative id. Chromium leads no group here, so its process is killed.
 * @param {number} id @param {string} signal
 */
process.kill = (id, signal) => kill(Math.abs(id), signal);
