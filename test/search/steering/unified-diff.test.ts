import { expect, test } from "vitest";
import { applyUnifiedDiff } from "../../../src/core/unified-diff.js";

const base = { files: { "a.c": "one\ntwo\n", "old.c": "old\n", "b/moved.c": "moved\n" } };

test("a git patch changes, adds, deletes and renames files", () => {
  const patch = `diff --git a/a.c b/a.c
--- a/a.c
+++ b/a.c
@@ -1,2 +1,2 @@
 one
-two
+three
\\ No newline at end of file
diff --git a/empty.c b/empty.c
new file mode 100644
index 0000000..e69de29
diff --git a/new.c b/new.c
new file mode 100644
--- /dev/null
+++ b/new.c
@@ -0,0 +1 @@
+new
diff --git a/old.c b/old.c
deleted file mode 100644
--- a/old.c
+++ /dev/null
@@ -1 +0,0 @@
-old
diff --git a/b/moved.c b/moved.c
similarity index 100%
rename from b/moved.c
rename to moved.c
`;
  expect(applyUnifiedDiff(base, patch).files).toEqual({
    "a.c": "one\nthree",
    "empty.c": "",
    "new.c": "new\n",
    "moved.c": "moved\n",
  });
});

test.each([
  ["--- a/other.c\n+++ b/other.c\n@@ -1 +1 @@\n-a\n+b\n", "other.c, which is not an editable file"],
  ["--- /dev/null\n+++ b/a.c\n@@ -0,0 +1 @@\n+b\n", "adds a.c, which exists"],
  ["--- a.c\n+++ a.c\n@@ -1 +1 @@\n-zero\n+b\n", "does not apply to a.c"],
  ["--- a.c\n+++ a.c\n@@ -1,5 +1,5 @@\n-one\n", "is malformed"],
])("a patch that does not fit is rejected: %j", (patch, message) => {
  expect(() => applyUnifiedDiff(base, patch)).toThrow(message);
});
