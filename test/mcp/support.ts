import { tmpdir } from "node:os";
import { join } from "node:path";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { expect, onTestFinished } from "vitest";
import { PACKAGE_ROOT } from "../../src/util/paths.js";
import { ENV_DIR } from "../support/service.js";

/** Starts `evolve mcp` in `cwd`, and connects the SDK's client to it. */
export async function connectClient({ cwd, dataDir, args = [], env = {}, clientOptions = undefined }) {
  const transport = new StdioClientTransport({
    command: process.execPath,
    args: [join(PACKAGE_ROOT, "dist/cli/main.js"), "mcp", ...args],
    cwd,
    env: { SCIENCE_AGENT_DATA_DIR: dataDir, SCIENCE_AGENT_EVOLVE_ENV_DIR: ENV_DIR, TMPDIR: tmpdir(), ...env },
  });
  const client = new Client({ name: "test", version: "1.0.0" }, clientOptions);
  onTestFinished(() => client.close());
  await client.connect(transport);
  const callOnce = async (name, input = {}, options = undefined) => {
    const { content, isError = false } = await client.callTool({ name, arguments: input }, options);
    return { text: content[0].text, isError };
  };
  const callUntilDone = async (name, input) => {
    const response = await callOnce(name, input);
    const [, id] = /wait_for_call\(\{"call": (\d+)\}\)/.exec(response.text) ?? [];
    return id ? callUntilDone("wait_for_call", { call: Number(id) }) : response;
  };
  const callExpecting = (isError) => async (name, input) => {
    const response = await callUntilDone(name, input);
    expect(response.isError, response.text).toBe(isError);
    return response.text;
  };
  return { client, transport, callOnce, callTool: callExpecting(false), getToolError: callExpecting(true) };
}

export function parseRunId(text) {
  return /^Run: (\S+)/m.exec(text)[1];
}
