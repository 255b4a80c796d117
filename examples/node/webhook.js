// Takes the guard's events, so that the host's own records never say "running" of a dead agent.
//
//   WEBHOOK_SECRET=... PORT=8080 node webhook.js
//
// It listens on loopback: put it behind the host's own https.

import { createServer } from "node:http";
import { Webhook } from "standardwebhooks";

const MOST_BYTES = 1_000_000;
const STATUS = {
  "job.running": "up",
  "job.lost": "down",
  "job.budget_exceeded": "out of budget",
  "job.paused": "paused",
  "job.finished": "gone",
};

const webhook = new Webhook(process.env.WEBHOOK_SECRET);
const lastEvent = new Map(); // by agent; in your database, beside its status

function take(body, headers) {
  const { type, version, data } = webhook.verify(body, headers); // the raw body, not parsed JSON
  if (version !== 1 || !(type in STATUS)) return; // later releases add types
  if (Number(data.id) <= (lastEvent.get(data.job) ?? 0)) return; // an event can come twice
  lastEvent.set(data.job, Number(data.id));
  console.log(`${data.job} is ${STATUS[type]}`);
}

const server = createServer(async (request, response) => {
  try {
    let body = "";
    for await (const chunk of request.setEncoding("utf8")) {
      if ((body += chunk).length > MOST_BYTES) throw new Error("the body is too large");
    }
    take(body, request.headers);
    response.writeHead(204).end();
  } catch (error) {
    console.error(error.message);
    response.writeHead(400).end(); // the guard sends it again, and later events wait
  }
});
server.listen(process.env.PORT ?? 8080, "127.0.0.1", () => {
  console.log(`listening on http://127.0.0.1:${server.address().port}`);
});
