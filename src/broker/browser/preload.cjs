// Runs in Playwright's driver before its own code, and mends how it starts Chromium.
/* global process */

const childProcess = require("node:child_process");

const { spawn } = childProcess;
const { kill } = process;
const DISABLE = "--disable-features=";

/** Chromium heeds only the last such list, and the driver has one of its own. @param {string[]} args */
function joinFeatures(args) {
  const lists = args.filter((arg) => arg.startsWith(DISABLE)).map((arg) => arg.slice(DISABLE.length));
  return args.map((arg) => (arg.startsWith(DISABLE) ? DISABLE + lists.join(",") : arg));
}

/**
 * The driver would give Chromium a process group of its own, which could outlive a server that is killed.
 * @param {string} command @param {string[]} args @param {object} options
 */
childProcess.spawn = (command, args, options) => spawn(command, joinFeatures(args), { ...options, detached: false });

/** The driver kills Chromium by the group that it takes it to lead. @param {number} id @param {string} signal */
process.kill = (id, signal) => kill(Math.abs(id), signal);
