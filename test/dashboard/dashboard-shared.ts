import { useService } from "../support/service.js";
import { useBrowser } from "./browser.js";
import { createFailingProgram, createRunRequest, formatResponse, program } from "./runs.js";

export function useRunPages() {
  const openPage = useBrowser();
  const service = useService({ token: undefined });

  /** Nodes 1 and 4 improve, 2 and 3 fail alike, and 5 holds no program. */
  async function openRunPage(id, path = "", options = {}) {
    const replies = [
      formatResponse("Raise it", program(0.4)),
      formatResponse("Break it", createFailingProgram("index 7 is out of range")),
      formatResponse("Break it again", createFailingProgram("index 12 is out of range")),
      formatResponse("Raise it more", program("cases[0] < 2 ? 0.8 : 0.7")),
      "",
    ];
    const stream = await service.run(await createRunRequest(id, replies));
    return { ...stream, ...(await openPage(`${service.url}/#/runs/${id}${path}`, options)) };
  }
  return { openPage, openRunPage, service };
}
