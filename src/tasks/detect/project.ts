import { existsSync, readdirSync, readFileSync } from "node:fs";
import { extname, join } from "node:path";
import picomatch from "picomatch";

/** Dependencies and build outputs. */
const SKIPPED_DIRECTORY =
  /^(\..*|node_modules|vendor|third_party|target|dist|out|build.*|cmake-build.*|__pycache__)$/;
/** Files that measure or configure a program. A candidate must not edit them. */
const FIXED_FILE_GLOBS = [
  "**/{test,tests,testing,testdata,spec,__tests__}/**",
  "**/{bench,benches,benchmark,benchmarks,example,examples,doc,docs,scripts,fuzz}/**",
  "**/{test,tests,test_*,test-*,*_test,*_tests,*.test,*.spec,conftest}.*",
  "**/{bench,bench[_.-]*,benchmark*,*[_.-]bench,*[_.-]benchmark}.*",
  "**/{build.rs,setup.py,noxfile.py,gulpfile.*,Gruntfile.*,*.config.*}",
];

/** The files of a project, without its dependencies and build outputs. */
export class Project {
  readonly paths: string[];

  constructor(readonly directory: string) {
    this.paths = [...this.#walk("")].sort();
  }

  has(path: string): boolean {
    return existsSync(join(this.directory, path));
  }

  read(path: string): string {
    return readFileSync(join(this.directory, path), "utf8");
  }

  findPath(pattern: RegExp): string | undefined {
    return this.paths.find((path) => pattern.test(path));
  }

  /**
   * One glob for each top-level directory and extension, then the exclusions of the tests that those match.
   * @param buildGlobs The code that the project's build runs.
   */
  listSourcePatterns(sourcePath: RegExp, buildGlobs: string[] = []): string[] {
    const fixedGlobs = [...FIXED_FILE_GLOBS, ...buildGlobs];
    const isFixed = picomatch(fixedGlobs);
    const sourcePaths = this.paths.filter((path) => sourcePath.test(path) && !isFixed(path));
    const toGlob = (path: string): string =>
      path.includes("/") ? `${path.split("/")[0]}/**/*${extname(path)}` : path;
    const globs = [...new Set(sourcePaths.map(toGlob))];
    const matchedPaths = this.paths.filter((path) => globs.includes(toGlob(path)));
    const exclusions = fixedGlobs.filter((glob) =>
      matchedPaths.some((path) => picomatch.isMatch(path, glob)),
    );
    return [...globs, ...exclusions.map((glob) => `!${glob}`)];
  }

  *#walk(prefix: string): Generator<string> {
    for (const entry of readdirSync(join(this.directory, prefix), { withFileTypes: true })) {
      const path = prefix + entry.name;
      if (entry.isFile()) yield path;
      else if (entry.isDirectory() && !SKIPPED_DIRECTORY.test(entry.name) && !this.has(`${path}/pyvenv.cfg`))
        yield* this.#walk(`${path}/`);
    }
  }
}
