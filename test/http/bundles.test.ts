import { randomBytes } from "node:crypto";
import {
  chmodSync,
  closeSync,
  ftruncateSync,
  linkSync,
  mkdirSync,
  openSync,
  readdirSync,
  readFileSync,
  statSync,
  symlinkSync,
  truncateSync,
  utimesSync,
  writeFileSync,
  writeSync,
} from "node:fs";
import { request } from "node:http";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { Client } from "../../src/client/index.js";
import { packFolder } from "../../src/index.js";
import { ArchiveExtractor } from "../../src/storage/tar/extractor.js";
import { unpackArchive } from "../../src/storage/tar/unpack.js";
import { checkLink } from "../../src/storage/tar/validation.js";
import { sha256 } from "../../src/util/hash.js";
import {
  createArchive,
  createTypedClient,
  getBundlesDirectory,
  readDirectoryTree,
  runTar,
  uploadBundle,
} from "../support/bundles.js";
import { createCriterion, createScorecard, createScriptRequest, createSplit } from "../support/requests.js";
import { createTempDirectory, useService } from "../support/service.js";

const service = useService({ bundleLimits: { bytes: 24 * 2 ** 20, files: 40 } });
const readBundle = (hash) => readDirectoryTree(join(getBundlesDirectory(service), hash, "files"));
const listPartialUploads = () =>
  readdirSync(getBundlesDirectory(service)).filter((name) => name.startsWith("upload-"));
const createLinkEntry = (path, linkpath) => ({ type: "SymbolicLink", path, linkpath });
const LONG_PATH = `${"dossier-é-".repeat(9)}/${"n".repeat(140)}.txt`;

function createProject() {
  const parent = createTempDirectory({
    "task/data/a.txt": "a",
    "task/run.sh": "true",
    "task/none": "",
    [`task/${LONG_PATH}`]: "long",
  });
  const directory = join(parent, "task");
  chmodSync(join(directory, "run.sh"), 0o755);
  mkdirSync(join(directory, "empty"));
  linkSync(join(directory, "data/a.txt"), join(directory, "twin.txt"));
  symlinkSync("data/a.txt", join(directory, "alias.txt"));
  symlinkSync("..", join(directory, "data/up"));
  return directory;
}

describe("an upload", () => {
  test.each([
    ["from inside the directory", (directory) => runTar(directory, ".")],
    [
      "wrapped in the directory, as PAX",
      (directory) => runTar(join(directory, ".."), "--format=pax", "task"),
    ],
    ["wrapped behind ./, and gzipped", (directory) => runTar(join(directory, ".."), "-z", "./task")],
    [
      "by its names, one of them twice",
      (directory) => runTar(directory, ...readdirSync(directory), "run.sh"),
    ],
    [
      "as gzip that is padded with zeros",
      (directory) => Buffer.concat([runTar(directory, "-z", "."), Buffer.alloc(300_000)]),
    ],
  ])("gives the same directory if it was archived %s", async (_how, archive) => {
    const directory = createProject();
    expect(readBundle(await uploadBundle(service, archive(directory)))).toEqual(readDirectoryTree(directory));
  });

  test("keeps a sole directory if the archive has its root, and drops macOS's attribute files", async () => {
    const attributes = Buffer.from("0005160700020000", "hex");
    const entries = [
      { path: "._task", content: attributes },
      { path: "task/._a", content: attributes },
      { path: "task/._mine", content: "mine" },
    ];
    expect(readBundle(await uploadBundle(service, createArchive(...entries)))).toEqual({ "._mine": "mine" });
    const rooted = createArchive({ path: "./", type: "Directory" }, ...entries);
    expect(readBundle(await uploadBundle(service, rooted))).toEqual({ task: "/", "task/._mine": "mine" });
  });

  test("gives a file with holes its whole content", async () => {
    const directory = createTempDirectory({ "after.txt": "after" });
    const file = openSync(join(directory, "a-holes.bin"), "w");
    for (let chunkIndex = 1; chunkIndex <= 60; chunkIndex++)
      writeSync(file, randomBytes(30_000), 0, 30_000, chunkIndex * 200_000);
    ftruncateSync(file, 13_000_000);
    closeSync(file);
    const hash = await uploadBundle(
      service,
      runTar(directory, "--sparse", "--format=pax", "--sort=name", "."),
    );
    expect((await packFolder(join(getBundlesDirectory(service), hash, "files"))).hash).toBe(
      (await packFolder(directory)).hash,
    );
  });

  test("may exceed the JSON limit, have any content type, and be sent again or twice at once", async () => {
    const content = randomBytes(20 * 2 ** 20);
    const archive = createArchive({ path: "big.bin", content });
    const hash = sha256(archive);
    const put = (type) =>
      service.call("PUT", `/bundles/${hash}`, undefined, {
        body: archive,
        headers: { "content-type": type },
      });
    expect(await createTypedClient(service).hasBundle(hash)).toBe(false);
    const responses = await Promise.all([put("application/json"), put("application/x-www-form-urlencoded")]);
    for (const response of [...responses, await put("tar")])
      expect(await response.json()).toEqual({ bundle: hash });
    expect([await createTypedClient(service).hasBundle(hash), listPartialUploads()]).toEqual([true, []]);
    expect(readFileSync(join(getBundlesDirectory(service), hash, "files/big.bin")).equals(content)).toBe(
      true,
    );
    expect(statSync(getBundlesDirectory(service)).mode & 0o777).toBe(0o700);
  });

  test("that is aborted stores nothing", async () => {
    const archive = createArchive({ path: "half.bin", content: randomBytes(2 ** 20) });
    const headers = { authorization: `Bearer ${service.settings.token}` };
    const upload = request(`${service.url}/bundles/${sha256(archive)}`, { method: "PUT", headers });
    upload.on("error", () => {}).write(archive.subarray(0, 2 ** 19));
    await expect
      .poll(() => readdirSync(getBundlesDirectory(service), { recursive: true }).join(), { timeout: 20_000 })
      .toContain("half.bin");
    expect(await createTypedClient(service).hasBundle(sha256(archive))).toBe(false);
    upload.destroy();
    await expect.poll(listPartialUploads, { timeout: 20_000 }).toEqual([]);
  });

  test("is rejected before its end arrives, if a header exceeds the limit", async () => {
    const start = createArchive({ path: "huge", size: 2 ** 40 });
    const body = new ReadableStream({ start: (controller) => controller.enqueue(start) });
    await expect(createTypedClient(service).putBundle(sha256(start), body)).rejects.toMatchObject({
      status: 413,
    });
  });

  test("needs the token, and the hash of what is sent, even if the bundle is there", async () => {
    const archive = createArchive({ path: "a", content: "known" });
    const hash = await uploadBundle(service, archive);
    const unauthorizedClient = new Client({ url: service.url });
    await expect(unauthorizedClient.hasBundle(hash)).rejects.toMatchObject({ code: "unauthorized" });
    await expect(unauthorizedClient.putBundle(hash, archive)).rejects.toMatchObject({ code: "unauthorized" });
    const other = createArchive({ path: "a", content: "other" });
    for (const claimedHash of [hash, "0".repeat(64)])
      await expect(createTypedClient(service).putBundle(claimedHash, other)).rejects.toThrow(sha256(other));
    await expect(createTypedClient(service).putBundle("../x", other)).rejects.toThrow("SHA-256");
    expect([readBundle(hash), await createTypedClient(service).hasBundle("0".repeat(64))]).toEqual([
      { a: "known" },
      false,
    ]);
  });

  const sparse = (...flags) => {
    const directory = createTempDirectory({ holes: "x" });
    truncateSync(join(directory, "holes"), 2 ** 30);
    return runTar(directory, "--sparse", ...flags, "holes");
  };
  const file = { path: "a", content: "x".repeat(600) };
  const zeros = Buffer.alloc(13 * 2 ** 20);
  test.each([
    ["../a leads outside", () => createArchive({ path: "../a" })],
    ["/a leads outside", () => createArchive({ path: "/a" })],
    ["out is a link that leads outside", () => createArchive(createLinkEntry("out", "/nonexistent"))],
    ["task/out is a link that leads outside", () => createArchive(createLinkEntry("task/out", "../task/a"))],
    [
      "via is a link that leads outside",
      () => createArchive(createLinkEntry("d/up", ".."), createLinkEntry("via", "d/up/..")),
    ],
    ["forms a cycle", () => createArchive(createLinkEntry("a", "b"), createLinkEntry("b", "a"))],
    [
      "both a directory and a file or a link",
      () => createArchive(createLinkEntry("d", "."), { path: "d/a" }),
    ],
    ["hard link to no earlier file", () => createArchive({ type: "Link", path: "a", linkpath: "b" })],
    ["is a CharacterDevice", () => createArchive({ type: "CharacterDevice", path: "a" })],
    ["holes is a sparse file in an old format", () => sparse()],
    ["unpacks to over 24 MiB", () => sparse("--format=pax")],
    ["over 40 files", () => createArchive({ path: `${"d/".repeat(40)}a` })],
    [
      "over 24 MiB",
      () => createArchive({ path: "a", content: zeros }, { type: "Link", path: "b", linkpath: "a" }),
    ],
    ["over 24 MiB (", () => gzipSync(Buffer.concat([createArchive(file), zeros, zeros]))],
    ["it is truncated", () => createArchive(file).subarray(0, 1024)],
    ["it is truncated.", () => createArchive(file).subarray(0, -1024)],
    ["its gzip is corrupted", () => gzipSync(createArchive(file)).subarray(0, -4)],
    ["gzipped twice", () => gzipSync(gzipSync(createArchive(file)))],
    ["in the zip format", () => Buffer.from("PK\x03\x04")],
    ["a header is corrupted", () => Buffer.from("id,price\n".repeat(2 ** 20))],
    ["it is empty", () => Buffer.alloc(0)],
  ])("is rejected, and stores nothing: %s", async (cause, createInput) => {
    const archive = createInput();
    await expect(uploadBundle(service, archive)).rejects.toThrow(cause);
    expect([await createTypedClient(service).hasBundle(sha256(archive)), listPartialUploads()]).toEqual([
      false,
      [],
    ]);
  });

  test("accepts no set of links that the kernel would follow outside", async () => {
    const target = fc.array(fc.constantFrom("..", "..", ".", "d", "a", "b"), { minLength: 1, maxLength: 4 });
    const linkPaths = ["a", "b", "d/a", "d/b"];
    const property = fc.property(fc.tuple(target, target, target, target), (targets) => {
      const links = new Map(linkPaths.map((linkPath, index) => [linkPath, targets[index].join("/")]));
      const root = join(createTempDirectory({ "root/d/keep": "" }), "root");
      for (const [linkPath, to] of links) symlinkSync(to, join(root, linkPath));
      const inside = [root, join(root, "d")].map((path) => statSync(path).ino);
      for (const linkPath of linkPaths) {
        try {
          checkLink(linkPath, links, 0);
        } catch {
          continue;
        }
        expect([...inside, undefined]).toContain(
          statSync(join(root, linkPath), { throwIfNoEntry: false })?.ino,
        );
      }
    });
    await fc.assert(property, { seed: 7, numRuns: 200 });
  });
});

describe("a run", () => {
  const run = (fields) =>
    createScriptRequest("javascript", { expansions: 1, options: { proposer: "tuner" }, ...fields });

  test("that began on a directory resumes on a bundle of it, whoever packed that, but not on another", async () => {
    const directory = createProject();
    const fields = { search_id: "same", script: `${run({}).script}\nconst SETUP_SCRIPT = "run.sh";` };
    await service.run(run({ ...fields, workspace_dir: directory }));
    const packed = await packFolder(directory);
    await createTypedClient(service).putBundle(packed.hash, packed.stream());
    for (const [index, bundle] of [
      packed.hash,
      await uploadBundle(service, runTar(directory, ".")),
    ].entries()) {
      const { finished } = await service.run(
        run({ ...fields, workspace_bundle: bundle, expansions: index + 2, resume_from_sequence: 1 }),
      );
      expect(finished).toMatchObject({ status: "succeeded", candidates: index + 3 });
    }
    chmodSync(join(directory, "run.sh"), 0o644);
    const changed = run({
      ...fields,
      workspace_bundle: await uploadBundle(service, runTar(directory, ".")),
      expansions: 9,
    });
    expect(await service.postForError("/runs", changed)).toMatchObject({ code: "resume_mismatch" });
  });

  test.each(["/runs", "/probe"])("at %s is rejected if its bundle is missing", async (path) => {
    const refusal = await service.postForError(path, run({ workspace_bundle: "1".repeat(64) }));
    expect(refusal).toMatchObject({ status: 404, message: expect.stringContaining("Upload it first") });
  });

  test("names an invalid bundle by its hash, not by its path", async () => {
    const hash = await uploadBundle(service, createArchive({ path: "notes.txt" }));
    const measure = { kind: "dataset_metric", metric: { name: "accuracy" }, split: createSplit(0, 1, 0) };
    const body = run({
      script: undefined,
      dataset_bundle: hash,
      scorecard: createScorecard([createCriterion(measure)]),
    });
    const { message } = await service.postForError("/probe", body);
    expect(message).toContain(`manifest.json of the dataset bundle:${hash.slice(0, 12)} is missing`);
  });
});

test("a packed directory has the same hash whatever its times, and contains no secret", async () => {
  const pack = (files) => packFolder(createTempDirectory(files));
  const directory = createTempDirectory({
    "src/b": "b",
    "src/a": "a",
    ".env": "KEY=1",
    ".git/config": "",
    "out.js": "",
  });
  utimesSync(join(directory, "src/a"), 1, 1);
  const packed = await packFolder(directory, { omit: [join(directory, "out.js")] });
  expect(packed.hash).toBe((await pack({ "src/a": "a", "src/b": "b" })).hash);
  expect(packed.hash).not.toBe((await pack({ "src/a": "a", "src/b": "c" })).hash);
  const archive = await buffer(packed.stream());
  expect([archive.length, await uploadBundle(service, archive)]).toEqual([packed.bytes, packed.hash]);
  expect(readBundle(packed.hash)).toEqual({ src: "/", "src/a": "a", "src/b": "b" });
});

test("an upload is not confirmed while a corrupt bundle has its name", async () => {
  const archive = createArchive({ path: "a.txt", content: "damaged later" });
  const hash = await uploadBundle(service, archive);
  writeFileSync(join(getBundlesDirectory(service), hash, "bundle.json"), "");
  await expect(createTypedClient(service).putBundle(hash, archive)).rejects.toMatchObject({ status: 409 });
});

test("the advice on an entry that leads outside has a command that can be copied", async () => {
  const archive = createArchive({ path: "../a.txt", content: "a" });
  await expect(createTypedClient(service).putBundle(sha256(archive), archive)).rejects.toThrow('-cf FILE ."');
});

test("packFolder's hash is stable across releases", async () => {
  const directory = createTempDirectory({ "src/a": "a", [LONG_PATH]: "long", none: "" });
  writeFileSync(join(directory, "run.sh"), "true", { mode: 0o755 });
  // Computed by version 0.1.0.
  expect((await packFolder(directory)).hash).toBe(
    "04b6e8576e305be34d99af3346edae62c49e581b0ec979083a7ec5d104d1d78f",
  );
});

test.each([1, 100, 512, 5000])("a sparse file is unpacked from chunks of %i bytes", async (chunkBytes) => {
  const source = createTempDirectory({ "a.txt": "before", [LONG_PATH]: "start", "z.txt": "after" });
  truncateSync(join(source, LONG_PATH), 100_000);
  const archive = runTar(source, "--sparse", "--format=pax", "--sort=name", ".");
  expect(archive.includes("GNU.sparse.name")).toBe(true);
  async function* splitArchive() {
    for (let offset = 0; offset < archive.length; offset += chunkBytes)
      yield archive.subarray(offset, offset + chunkBytes);
  }
  const limits = service.settings.bundleLimits;
  const destination = new ArchiveExtractor(join(createTempDirectory(), "output"), limits);
  await unpackArchive(splitArchive(), limits, (entry, sparse) => destination.add(entry, sparse));
  expect(readDirectoryTree(destination.finish())).toEqual(readDirectoryTree(source));
});

test("an archive with no entries gives an empty bundle", async () => {
  expect(readBundle(await uploadBundle(service, createArchive()))).toEqual({});
});
