import { describe } from "vitest";
import { defineContainmentTests } from "./test-gate-containment-suite.js";

describe("in the warm sandbox", () => defineContainmentTests({ warm: true }));
