const MIN_NODE_MAJOR = 26;

/** A one-line message if the running Node is older than package.json's `engines.node`, which npm does not enforce. */
export function getNodeVersionError(): string | undefined {
  const { node } = process.versions;
  if (Number.parseInt(node, 10) >= MIN_NODE_MAJOR) return undefined;
  return `Node ${MIN_NODE_MAJOR} or later is required, but this is Node ${node}. Run: nvm install ${MIN_NODE_MAJOR}`;
}
