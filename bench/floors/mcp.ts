import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { CLI_PATH } from "../service.js";
import { createServiceEnv } from "./case.js";

export interface McpServer {
  pid: number;
  /** Resolves to the response's text. Rejects if it is an error. */
  callTool(name: string, input: Record<string, unknown>): Promise<string>;
}

/** Runs `evolve mcp` with `args` while `use` runs. */
export async function withMcpServer<Result>(
  dataDir: string,
  args: string[],
  use: (server: McpServer) => Promise<Result>,
): Promise<Result> {
  const transport = new StdioClientTransport({
    command: process.execPath,
    args: [CLI_PATH, "mcp", ...args],
    env: { ...process.env, ...createServiceEnv(dataDir) } as Record<string, string>,
  });
  const client = new Client({ name: "benchmark", version: "1.0.0" });
  await client.connect(transport);
  const callTool: McpServer["callTool"] = async (name, input) => {
    const { content, isError } = await client.callTool({ name, arguments: input });
    const { text } = content[0] as { text: string };
    if (isError) throw new Error(`${name} failed: ${text}`);
    return text;
  };
  return use({ pid: transport.pid!, callTool }).finally(() => client.close());
}
