// A service worker's fetch handler. Each request gets a fresh instance, and top-level code runs at build time.

/**
 * @param {Request} request
 * @returns {Response}
 */
function answer(request) {
  console.log(`${request.method} ${new URL(request.url).pathname}`);
  return new Response("Hello from greeter, in JavaScript\n");
}

addEventListener("fetch", (event) => {
  const fetchEvent = /** @type {FetchEvent} */ (event);
  fetchEvent.respondWith(answer(fetchEvent.request));
});
