import { describe } from "vitest";
import { defineContainmentTests } from "./test-gate-containment-suite.js";

describe("in the cold sandbox", () => defineContainmentTests({ warm: false }));
