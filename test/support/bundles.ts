import { execFileSync } from "node:child_process";
import { lstatSync, readdirSync, readFileSync, readlinkSync } from "node:fs";
import { join } from "node:path";
import { Header } from "tar";
import { Client } from "../../src/client/index.js";
import { sha256 } from "../../src/util/hash.js";

export const createTypedClient = ({ url, settings }) => new Client({ url, token: settings.token });

/** Returns the archive that the system's tar writes for `args`. */
export const runTar = (cwd, ...args) =>
  execFileSync("tar", ["-cf", "-", ...args], { cwd, maxBuffer: 2 ** 28 });

/** Creates an archive of exactly these `entries`, without validating them. */
export function createArchive(...entries) {
  const blocks = entries.flatMap(({ content = "", ...fields }) => {
    const body = Buffer.from(content);
    const header = new Header({ type: "File", mode: 0o644, size: body.length, ...fields });
    header.encode();
    return [header.block, body, Buffer.alloc(-body.length & 511)];
  });
  return Buffer.concat([...blocks, Buffer.alloc(1024)]);
}

export async function uploadBundle(service, archive) {
  await createTypedClient(service).putBundle(sha256(archive), archive);
  return sha256(archive);
}

export const getBundlesDirectory = ({ settings }) => join(settings.dataDir, "evolve-bundles");

/** Maps each path to a file's content (with * appended if executable), a link's target, or / for a directory. */
export function readDirectoryTree(root, prefix = "") {
  const entries = readdirSync(root).flatMap((name) => {
    const [path, key] = [join(root, name), prefix + name];
    const status = lstatSync(path);
    if (status.isSymbolicLink()) return [[key, `-> ${readlinkSync(path)}`]];
    if (status.isDirectory()) return [[key, "/"], ...Object.entries(readDirectoryTree(path, `${key}/`))];
    return [[key, readFileSync(path, "utf8") + (status.mode & 0o100 ? "*" : "")]];
  });
  return Object.fromEntries(entries);
}
