import { existsSync, realpathSync } from "node:fs";
import { join } from "node:path";
import type { Settings } from "../config/settings.js";
import { FatalRunError, Refusal } from "../util/errors.js";
import { listDirectory, readJson } from "./disk.js";
import { LeaseStore } from "./leases.js";

// A bundle is a directory named by its archive's hash, with these two entries.
export const BUNDLE_FILES_DIRECTORY = "files";
export const BUNDLE_METADATA_FILE = "bundle.json";
export const BUNDLE_FORMAT = 1;

const BUNDLE_NAME_PATTERN = /^[0-9a-f]{64}$/;
const UPLOAD_NAME_PATTERN = /^upload-[0-9a-f-]{36}$/;

export function getBundleRoot({ dataDir }: Settings): string {
  return join(dataDir, "evolve-bundles");
}

/** Returns the bundle's files directory, which is not collected until `leases` is disposed. Throws a `Refusal`. */
export function leaseBundle(settings: Settings, hash: string, leases: Pick<DisposableStack, "use">): string {
  if (!leases.use(tryLeaseBundle(settings, hash)))
    throw new Refusal("not_found", `There is no bundle ${hash}. Upload it first, with PUT /bundles/:sha256.`);
  return realpathSync(join(getBundleRoot(settings), hash, BUNDLE_FILES_DIRECTORY));
}

/** Updates the bundle's last-used time, so that it still exists when the caller's run starts. */
export function hasBundle(settings: Settings, hash: string): boolean {
  using lease = tryLeaseBundle(settings, hash);
  return lease !== undefined;
}

/** Returns undefined if the bundle does not exist. */
export function tryLeaseBundle(settings: Settings, hash: string): Disposable | undefined {
  const root = getBundleRoot(settings);
  if (!existsSync(root)) return undefined;
  using leases = new DisposableStack();
  leases.use(new LeaseStore(root).acquireLease(hash));
  return isBundle(root, hash) ? leases.move() : undefined;
}

/** Lists the bundles, and the uploads that are in progress or were interrupted by a crash. */
export function listBundles(settings: Settings): { bundles: string[]; uploads: string[] } {
  const root = getBundleRoot(settings);
  const names = listDirectory(root);
  return {
    bundles: names.filter((name) => isBundle(root, name)),
    uploads: names.filter((name) => UPLOAD_NAME_PATTERN.test(name)),
  };
}

/** Replaces this machine's bundle paths in an error message with the bundle's hash. */
export function redactBundlePaths(error: unknown, settings: Settings): unknown {
  const root = getBundleRoot(settings);
  if (!(error instanceof FatalRunError) || !existsSync(root)) return error;
  const [before = "", ...rest] = error.message.split(`${realpathSync(root)}/`);
  if (rest.length === 0) return error;
  const path = new RegExp(`^(\\w{12})\\w{52}/${BUNDLE_FILES_DIRECTORY}`);
  return new FatalRunError(before + rest.map((text) => text.replace(path, "bundle:$1")).join(""));
}

function isBundle(root: string, name: string): boolean {
  return (
    BUNDLE_NAME_PATTERN.test(name) &&
    readJson(join(root, name, BUNDLE_METADATA_FILE))?.format === BUNDLE_FORMAT
  );
}
