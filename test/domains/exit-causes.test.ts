import { test } from "vitest";
import { createScriptRequest } from "../support/requests.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { startMockModel, useService } from "../support/service.js";
import { createExitingPrograms, EXIT_CAUSES, EXIT_OPTIONS, expectExitCauses } from "./exit-causes-shared.js";

const service = useService();

test("a script candidate's exit is reported with its cause", async () => {
  const programs = createExitingPrograms(EXIT_CAUSES, "value(cases)");
  const { llm } = await startMockModel(programs.map((code) => formatFencedResponse(code)));
  const request = createScriptRequest("python", { llm, expansions: programs.length, options: EXIT_OPTIONS });
  expectExitCauses((await service.run(request)).nodes, EXIT_CAUSES);
});
