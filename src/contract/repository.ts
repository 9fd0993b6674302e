import { Type } from "@sinclair/typebox";

const defineCommand = (description: string) => Type.String({ minLength: 1, maxLength: 100_000, description });
const Glob = Type.String({ minLength: 1, maxLength: 1024 });

/** The fields of a `repository` measure that all of a scorecard's criteria share. Commands run in `sh -c`. */
export const REPOSITORY_FIELDS = {
  sources: Type.Array(Glob, {
    minItems: 1,
    maxItems: 10_000,
    description: "paths or globs of the editable files, from workspace_dir",
  }),
  context: Type.Optional(
    Type.Array(Glob, { maxItems: 10_000, description: "paths or globs of files that a model only reads" }),
  ),
  setupCommand: Type.Optional(defineCommand("a command that runs once, on the seed, with the network")),
  buildCommand: Type.Optional(defineCommand("a command that builds a candidate")),
  checkCommand: Type.Optional(defineCommand("a command that must exit with 0")),
  evalCommand: defineCommand("a command that is measured, or prints the metric"),
  profileCommand: Type.Optional(defineCommand("a command whose output a model sees")),
};

export const MetricName = Type.String({
  pattern: "^[^\\s:=]([^\\n:=]{0,198}[^\\s:=])?$",
  description: "wall_time, cpu_time, max_rss, or a name without : or = that the command prints",
});
