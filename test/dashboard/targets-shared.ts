import { expect } from "vitest";
import { createReleaseFixture } from "../releases/support.js";
import { useService } from "../support/service.js";
import { useBrowser } from "./browser.js";

export function useTargetPages() {
  const openPage = useBrowser();
  const service = useService({ token: undefined });
  const { search, promote, post } = createReleaseFixture(service);

  /** Promotes a real search's best candidate for each expression. */
  async function promoteExpressions(name, ...expressions) {
    for (const expression of expressions)
      expect((await promote(name, await search(expression))).status).toBe(200);
  }

  async function openTarget(path, options = {}) {
    const opened = await openPage(`${service.url}/#/targets/${path}`, options);
    const { page } = opened;
    return {
      ...opened,
      panel: page.getByRole("complementary", { name: "Generation" }),
      dialog: page.getByRole("dialog"),
      heading: page.locator(".heading"),
    };
  }

  const getCurrentGeneration = async (name) => (await service.get(`/targets/${name}`)).current;
  return { getCurrentGeneration, openPage, openTarget, post, promote, promoteExpressions, search, service };
}
