import js from "@eslint/js";

// tsc knows the worker's globals, and reports any name that is not one.
export default [js.configs.recommended, { rules: { "no-undef": "off" } }];
