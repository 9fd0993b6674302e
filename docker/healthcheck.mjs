// The service also responds without bubblewrap, but then can't run Python, so the container is unhealthy.
const port = process.env.SCIENCE_AGENT_EVOLVE_PORT || 4313;
const health = await (await fetch(`http://127.0.0.1:${port}/health`)).json();
if (health.sandbox_local !== "bwrap") {
  console.error(
    `sandbox_local is "${health.sandbox_local}", expected "bwrap": bubblewrap works neither here nor on a worker. See the container's log and docs/deployment.md.`,
  );
  process.exitCode = 1;
}
