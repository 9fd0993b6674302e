#!/usr/bin/env node
import { getNodeVersionError } from "../util/node-version.js";
import { EXIT } from "./exit.js";

// The program is imported dynamically, because an older Node fails while it parses or links those modules.
const versionError = getNodeVersionError();
if (versionError) {
  console.error(`evolve: ${versionError}`);
  process.exitCode = EXIT.unavailable;
} else await import("./program.js");
