// A service worker's fetch handler: GET greets, and POST returns its body in capitals.

/**
 * @param {Request} request
 * @returns {Promise<Response>}
 */
async function answer(request) {
  const url = new URL(request.url);
  console.log(`${request.method} ${url.pathname}`);
  switch (request.method) {
    case "GET": {
      const name = url.searchParams.get("name") ?? "world";
      return Response.json({ greeting: `Hello from JavaScript, ${name}`, path: url.pathname });
    }
    case "POST":
      return new Response((await request.text()).toUpperCase());
    default:
      return new Response("use GET or POST\n", { status: 405, headers: { allow: "GET, POST" } });
  }
}

addEventListener("fetch", (event) => {
  const fetchEvent = /** @type {FetchEvent} */ (event);
  fetchEvent.respondWith(answer(fetchEvent.request));
});
