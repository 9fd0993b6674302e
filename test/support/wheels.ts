import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { createTempDirectory } from "./service.js";

/** A directory for PIP_FIND_LINKS. Each wheel, at version 1, has one module that defines ANSWER and main. */
export function createWheelhouse(specs) {
  const directory = createTempDirectory();
  for (const { name, module = name, tag = "py3-none-any", requires = [] } of specs) {
    const info = `${name}-1.dist-info`;
    const dependencies = requires.map((each) => `Requires-Dist: ${each}\n`).join("");
    const cwd = createTempDirectory({
      [`${module}.py`]: "ANSWER = 42\ndef main():\n    import sys\n    print(sys.prefix)\n",
      [`${info}/METADATA`]: `Metadata-Version: 2.1\nName: ${name}\nVersion: 1\n${dependencies}`,
      [`${info}/WHEEL`]: `Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: ${tag}\n`,
      [`${info}/entry_points.txt`]: `[console_scripts]\n${name} = ${module}:main\n`,
      [`${info}/RECORD`]: "",
    });
    const wheel = join(directory, `${name}-1-${tag}.whl`);
    execFileSync("python3", ["-m", "zipfile", "-c", wheel, `${module}.py`, info], { cwd });
  }
  return directory;
}
