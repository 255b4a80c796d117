// Takes the guard's events, so that the host's own records never say "running" of a dead agent.
//
//   WEBHOOK_SECRET=... PORT=8080 node webhook.js [COMMAND [ARGUMENT...]]
//
// With the COMMAND that launch.js takes, it also deploys the agents that the guard resumes.
// It listens on loopback: put it behind the host's own https.

import { createServer } from "node:http";
import { Webhook } from "standardwebhooks";
import { isConfigured } from "./guard.js";
import { callsForDeploy, redeploy } from "./redeploy.js";

const MOST_BYTES = 1_000_000;
const STATUS = {
  "job.running": "up",
  "job.lost": "down",
  "job.budget_exceeded": "out of budget",
  "job.paused": "paused",
  "job.resuming": "resuming",
  "job.finished": "gone",
};

const command = process.argv.slice(2);
if (!process.env.WEBHOOK_SECRET || (command.length > 0 && !isConfigured)) {
  console.error("export WEBHOOK_SECRET, and with a COMMAND LEASEGUARD_URL and LEASEGUARD_TOKEN");
  process.exit(2);
}

const webhook = new Webhook(process.env.WEBHOOK_SECRET);
const lastEvent = new Map(); // Keep this in your database, beside each agent's status.

function take(body, headers) {
  const { type, version, data } = webhook.verify(body, headers); // The raw body is what is signed.
  if (version !== 1 || !(type in STATUS)) return; // Later releases add types.
  if (Number(data.id) <= (lastEvent.get(data.job) ?? 0)) return; // An event can come twice.
  lastEvent.set(data.job, Number(data.id));
  console.log(`${data.job} is ${STATUS[type]}`);
  // This is not awaited, since the guard wants its answer within 10 seconds.
  if (command.length > 0 && callsForDeploy(data)) redeploy(data, command);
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
    response.writeHead(400).end(); // The guard sends it again, and later events wait.
  }
});
server.listen(process.env.PORT ?? 8080, "127.0.0.1", () => {
  console.log(`listening on http://127.0.0.1:${server.address().port}`);
});
