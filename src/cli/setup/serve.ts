import closeWithGrace from "close-with-grace";
import { logInternalError } from "../../http/log.js";
import { startServer } from "../../http/server.js";
import { type PermissionFlags, readSettingsWithPermissions } from "../permissions.js";

const SHUTDOWN_TIMEOUT_MS = 1800;

export async function runServeCommand(flags: PermissionFlags): Promise<void> {
  const settings = readSettingsWithPermissions(flags);
  const server = await startServer(settings, undefined, process.stderr).catch((error) => {
    if (error.code === "EADDRINUSE")
      error.message += ". Stop the process that uses the port, or set SCIENCE_AGENT_EVOLVE_PORT.";
    throw error;
  });
  console.log(`evolve is listening on ${server.url}`);
  if (server.tokenNotice) server.log.warn(server.tokenNotice);
  if (settings.sandbox === "none")
    server.log.warn(
      "With --sandbox none, repository tasks and their candidates run with all of this user's access.",
    );
  for (const runtime of ["python", "isolate"] as const) {
    const unavailableReason = server.runs.sandboxes.getUnavailableReason(runtime);
    if (unavailableReason)
      server.log.warn(
        `${runtime === "python" ? "Python" : "JavaScript"} tasks will be rejected. ${unavailableReason}`,
      );
  }
  closeWithGrace({ delay: SHUTDOWN_TIMEOUT_MS }, async ({ err }) => {
    if (err) logInternalError(server.log, undefined, err);
    await server.close();
  });
}
