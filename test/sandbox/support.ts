export const createPythonJob = (script, packages = []) => ({
  runtime: "python",
  environment: { packages, preload: [] },
  limits: { seconds: 30, memoryMb: 256 },
  randomSeed: 0,
  script,
  files: { "candidate.py": "" },
  candidate: "candidate.py",
  env: {},
  resultPath: "/tmp/result",
});
