import { once } from "node:events";
import { chmodSync, existsSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { readSettingsWithPermissions } from "../../src/cli/permissions.js";
import { createScriptRequest, TASKS } from "../support/requests.js";
import { createTempDirectory, startService } from "../support/service.js";

/** Returns the score of a seed that returns `expression`, or the run's log if there is none. */
async function scoreExpression(expression, flags, settings, fields = {}) {
  const service = await startService({ grants: readSettingsWithPermissions(flags).grants, ...settings });
  onTestFinished(() => service.close());
  const baseline_code = `import os, socket, subprocess, sys\nN = 1\n${TASKS.python.program(expression)}`;
  const options = { proposer: "tuner" };
  const { getEvents, log } = await service.run(
    createScriptRequest("python", { baseline_code, expansions: 1, options, ...fields }),
  );
  return getEvents("seeded")[0]?.baselineScore ?? log;
}

export function createSharedDirectory() {
  const directory = createTempDirectory({ "number.txt": "7" });
  chmodSync(directory, 0o777);
  return directory;
}

/** The tests that apply to both the warm and the cold path. */
export function defineGrantTests({ warm }) {
  describe(`with warm = ${warm}`, () => {
    test("a mount exposes a directory, at its own path or another, read-only", async () => {
      const directory = createSharedDirectory();
      const createReadExpression = (mountPoint) => `int(open("${mountPoint}/number.txt").read())`;
      expect(await scoreExpression(createReadExpression(directory), {}, { warm })).toContain(
        "FileNotFoundError",
      );
      const mount = [directory, `${directory}:/data/set`];
      expect(
        await scoreExpression(
          `${createReadExpression(directory)} + ${createReadExpression("/data/set")}`,
          { mount },
          { warm },
        ),
      ).toBe(14);
      expect(await scoreExpression(`open("${directory}/new", "w")`, { mount }, { warm })).toContain(
        "Read-only",
      );
      expect(existsSync(join(directory, "new"))).toBe(false);
    });

    test("a variable reaches the candidate, and a key that it prints is redacted", async () => {
      const env = ["LEVEL=3", "SERVICE_KEY=a-long-secret"];
      expect(await scoreExpression('int(os.environ["LEVEL"])', { env }, { warm })).toBe(3);
      const log = await scoreExpression('int(os.environ["SERVICE_KEY"])', { env }, { warm });
      expect(log).toContain("<SERVICE_KEY>");
      expect(log).not.toContain("a-long-secret");
    });

    test("a listener on loopback is reached only with the network, which no request can enable", async () => {
      const server = createServer((socket) => socket.on("error", () => {}).end("5"));
      await once(server.listen(0, "127.0.0.1"), "listening");
      onTestFinished(() => void server.close());
      const expression = `int(socket.create_connection(("127.0.0.1", ${server.address().port}), 5).recv(1))`;
      const requestFields = { sandbox: { network: true }, grants: { network: true }, allow_network: true };
      expect(await scoreExpression(expression, {}, { warm }, requestFields)).toMatch(
        /ConnectionRefusedError|unreachable/,
      );
      expect(await scoreExpression(expression, { allowNetwork: true }, { warm })).toBe(5);
    });

    test("a Python environment below /tmp can start a subprocess", async () => {
      const expression = 'int(subprocess.check_output([sys.executable, "-c", "print(4)"]))';
      expect(await scoreExpression(expression, {}, { warm, envDir: createTempDirectory() })).toBe(4);
    });
  });
}
