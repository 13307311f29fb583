// A service worker's fetch handler: GET greets, POST returns its body in capitals, and PUT
// publishes its body on the topic that the path names.

import { publish } from "skerry:edge/messaging@0.1.0";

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
    case "PUT":
      try {
        publish(url.pathname.slice(1), new Uint8Array(await request.arrayBuffer()));
        return new Response("published\n");
      } catch (error) {
        const { payload } = /** @type {{payload: import("skerry:edge/types@0.1.0").Error}} */ (error);
        return new Response(`${payload.code}: ${payload.message}\n`, { status: 400 });
      }
    default:
      return new Response("no such method\n", { status: 405, headers: { allow: "GET, POST, PUT" } });
  }
}

addEventListener("fetch", (event) => {
  const fetchEvent = /** @type {FetchEvent} */ (event);
  fetchEvent.respondWith(answer(fetchEvent.request));
});
