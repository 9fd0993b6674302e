import { onTestFinished } from "vitest";
import { readSettings } from "../../src/config/settings.js";
import { LocalService } from "../../src/service/local.js";
import { createTempDirectory } from "../support/service.js";

export function createLocalService() {
  const service = new LocalService(readSettings({ SCIENCE_AGENT_DATA_DIR: createTempDirectory() }));
  onTestFinished(() => service[Symbol.asyncDispose]());
  return service;
}
