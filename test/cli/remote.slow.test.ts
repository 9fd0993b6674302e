import { useService } from "../support/service.js";
import { defineRemoteParityTests } from "./remote-shared.js";

defineRemoteParityTests(useService(), ["dataset", "tests", "ShinkaEvolve"]);
