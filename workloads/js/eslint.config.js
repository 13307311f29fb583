import js from "@eslint/js";

// tsc knows the globals of a worker and of a page, and reports any name that is not one.
export default [js.configs.recommended, { rules: { "no-undef": "off" } }];
