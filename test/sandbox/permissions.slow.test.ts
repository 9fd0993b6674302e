import { defineGrantTests } from "./permissions-shared.js";

defineGrantTests({ warm: false });
