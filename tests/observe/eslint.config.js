import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["debian"] },
  js.configs.recommended,
  { languageOptions: { globals: globals.browser } },
  { ignores: ["web/**"], languageOptions: { globals: globals.node } },
];
