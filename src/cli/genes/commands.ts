import { Argument, type Command, type Option } from "commander";
import { addCommand, createChoiceOption, createRepeatableOption, JSON_OPTION } from "../options.js";

export function addGeneCommands(program: Command): void {
  const genes = addCommand(program, "genes", "inspect, add and share the strategies that guide a model", [
    "run my-task --model NAME --gene-library mine # learn which strategies work",
    "genes list # see what was learned",
  ]);
  const addLibraryCommand = (name: string, description: string, examples: string[]): Command =>
    addCommand(genes, name, description, examples).option(
      "--library <name>",
      "the gene library (default: the only one)",
    );

  addLibraryCommand("list", "list a library's genes, by descending confidence", [
    "genes list # the bundled ones, if there is no library",
    "genes list --library mine --json # for scripts",
  ])
    .option(...JSON_OPTION)
    .action(async (flags) => (await import("./actions.js")).listGenes(flags));

  addLibraryCommand("show", "describe a gene, its statistics and its history", [
    "genes show fit-the-time # with its steps",
  ])
    .argument("<id>")
    .option(...JSON_OPTION)
    .action(async (id, flags) => (await import("./actions.js")).describeGene(id, flags));

  addCommand(genes, "status", "summarize each library and its sharing settings", [
    "genes status # all libraries",
  ])
    .option("--library <name>", "only this one")
    .option(...JSON_OPTION)
    .action(async (flags) => (await import("./actions.js")).printLibraryStatus(flags));

  addCommand(genes, "suggest", "print the gene and the prompt for a log on standard input", [
    "genes suggest < build.log # from the bundled genes",
    "genes suggest --genes genes.json < build.log # and from these",
  ])
    .option("--library <name>", "choose among this library's genes")
    .addOption(createGeneFilesOption().conflicts("library"))
    .option(...JSON_OPTION)
    .action(async (flags) => (await import("./actions.js")).suggestGene(flags));

  addLibraryCommand("add", "add genes and capsules to a library", [
    "genes add genes.json capsules.json --library mine # Evolver's files load as they are",
  ])
    .argument("<file...>", "JSON")
    .action(async (files, flags) => (await import("./actions.js")).addGenes(files, flags));

  addLibraryCommand("wake", "reactivate dormant genes", ["genes wake # all that have only been idle"])
    .argument("[id...]", "a gene with a low success rate has its statistics reset")
    .action(async (ids, flags) => (await import("./actions.js")).reactivateGenes(ids, flags));

  addLibraryCommand("sharing", "turn sharing on or off, or change its settings", [
    "genes sharing on --folder /mnt/team/genes --deny acme # share nothing that mentions acme",
  ])
    .addArgument(new Argument("[state]").choices(["on", "off"]))
    .option("--folder <path>", "the directory of the agents' files")
    .option("--agent <name>", "this library's name in that directory (default: a random one)")
    .addOption(createRepeatableOption("--deny <text>", "withhold genes that contain this text"))
    .addOption(createRepeatableOption("--allow <text>", "remove this text from the deny list"))
    .action(async (state, flags) => (await import("./actions.js")).configureSharing(state, flags));

  addLibraryCommand("share", "write the promoted genes to the sharing directory", [
    "genes share --tags python,packing # with tags",
  ])
    .option("--tags <list>", "comma-separated tags for the genes")
    .addOption(createRepeatableOption("--vetted <id>", "share this gene although a model wrote its text"))
    .option(...JSON_OPTION)
    .action(async (flags) => (await import("./actions.js")).shareGenes(flags));

  addLibraryCommand("pull", "import other agents' genes from the sharing directory", [
    "genes pull --dry-run # only list what would be imported",
  ])
    .option("--dry-run", "change nothing")
    .option(...JSON_OPTION)
    .action(async (flags) => (await import("./actions.js")).pullGenes(flags));
}

export interface GeneFlags {
  strategy?: string;
  geneLibrary?: string;
  genes?: string[];
}

export function addGeneOptions(command: Command): Command {
  const strategies = ["auto", "balanced", "innovate", "harden", "repair-only", "off"];
  return command
    .addOption(
      createChoiceOption(
        "--strategy <name>",
        "the mix of strategies that guide a model (default: auto)",
        strategies,
      ),
    )
    .option("--gene-library <name>", "learn which strategies work, and save that in this library")
    .addOption(createGeneFilesOption());
}

function createGeneFilesOption(): Option {
  return createRepeatableOption("--genes <file>", "a JSON file of more genes or capsules");
}

/** Returns the request options for the gene flags. Throws if a `--genes` file is invalid. */
export async function loadGeneOptions({ strategy, geneLibrary, genes }: GeneFlags): Promise<object> {
  const files = genes && (await import("./files.js")).readGeneFiles(genes);
  return {
    ...(strategy && { strategy }),
    ...(geneLibrary !== undefined && { gene_library: geneLibrary }),
    // A file with only capsules keeps the task's genes, and vice versa.
    ...(files?.genes.length && { genes: files.genes }),
    ...(files?.capsules.length && { capsules: files.capsules }),
  };
}
