// Runs in Playwright's driver before its own code, and keeps Chromium in the driver's process group.
// The driver would give it a group of its own, which would outlive a server that is killed.
/* global require, process */

const childProcess = require("node:child_process");

const { spawn } = childProcess;
const { kill } = process;

/** @param {string} command @param {string[]} args @param {object} options */
childProcess.spawn = (command, args, options) => spawn(command, args, { ...options, detached: false });

/** The driver kills Chromium by the group that it takes it to lead. @param {number} id @param {string} signal */
process.kill = (id, signal) => kill(Math.abs(id), signal);
