// Trains an agent through `tolman serve`, then freezes and scores it. Needs Node 18 or later.
//
//     node examples/serve_client.js                       starts `tolman serve`
//     node examples/serve_client.js tolman serve walker   or any other command
//
// The task: on a 9×9 grid, walk to a goal within 20 steps. The score is the share of episodes won.

"use strict";

const { spawn } = require("node:child_process");
const { createInterface } = require("node:readline");

const SIDE = 9;
const TIME_LIMIT = 20;
const MOVES = [[1, 0], [-1, 0], [0, 1], [0, -1]];
const TRAINING_STEPS = 6000;
const SCORED_EPISODES = 300;

/** Starts the server, and gives a function that sends one request and awaits its reply. */
function connect([command, ...words]) {
  const server = spawn(command, words, { stdio: ["pipe", "pipe", "inherit"] });
  const replies = createInterface({ input: server.stdout })[Symbol.asyncIterator]();
  server.on("error", fail);
  server.stdin.on("error", fail);
  return async (request) => {
    server.stdin.write(JSON.stringify(request) + "\n");
    const { value, done } = await replies.next();
    if (done) throw new Error("The server has stopped.");
    const reply = JSON.parse(value);
    if (!reply.ok) throw new Error(`${reply.error}: ${reply.message}`);
    return reply;
  };
}

let seed = 1;

/** A whole number below `limit`. Math.random takes no seed, and runs should repeat. */
function draw(limit) {
  seed = (seed * 48271) % 2147483647;
  return seed % limit;
}

class Walk {
  constructor() {
    this.goal = [draw(SIDE), draw(SIDE)];
    this.age = 0;
    do this.place = [draw(SIDE), draw(SIDE)];
    while (this.isWon);
  }

  get obs() {
    return [...this.place, ...this.goal];
  }

  get isWon() {
    return this.place.every((x, axis) => x === this.goal[axis]);
  }

  get isOver() {
    return this.isWon || this.age === TIME_LIMIT;
  }

  step(action) {
    const move = MOVES[action];
    this.place = this.place.map((x, axis) => Math.min(Math.max(x + move[axis], 0), SIDE - 1));
    this.age += 1;
  }
}

/** Plays one episode, adds each round trip's seconds to `times`, and says whether it was won. */
async function play(ask, times) {
  async function timed(request) {
    const started = performance.now();
    const reply = await ask(request);
    times[request.op].push((performance.now() - started) / 1000);
    return reply;
  }

  const walk = new Walk();
  while (!walk.isOver) {
    const { action } = await timed({ op: "act", obs: walk.obs });
    walk.step(action);
    await timed({
      op: "observe",
      reward: walk.isWon ? 1 : 0,
      terminated: walk.isWon,
      truncated: walk.isOver && !walk.isWon,
      obs: walk.isOver ? walk.obs : null, // otherwise the next `act` brings it
    });
  }
  return walk.isWon;
}

async function score(ask, times) {
  let won = 0;
  for (let episode = 0; episode < SCORED_EPISODES; episode++) won += await play(ask, times);
  return won / SCORED_EPISODES;
}

function medians({ act, observe }) {
  const median = (seconds) => seconds.sort((a, b) => a - b)[seconds.length >> 1];
  return { act: median(act), observe: median(observe) };
}

function fail(error) {
  console.error(error.message);
  process.exit(1);
}

async function main(command) {
  const ask = connect(command.length ? command : ["tolman", "serve"]);
  await ask({
    op: "declare",
    protocol: 1,
    observation_space: { type: "Box", shape: [4], low: 0, high: SIDE - 1 },
    action_space: { type: "Discrete", n: MOVES.length },
    steps: TRAINING_STEPS,
    settings: { gamma: 0.9, train_every: 1 },
  });

  const [learning, frozen, unused] = [0, 1, 2].map(() => ({ act: [], observe: [] }));
  while (learning.act.length < TRAINING_STEPS) await play(ask, learning);
  await ask({ op: "freeze" });
  const result = {
    steps: (await ask({ op: "status" })).steps,
    score: await score(ask, frozen),
    chance: await score(() => ({ action: draw(MOVES.length) }), unused),
    round_trip_seconds: { learning: medians(learning), frozen: medians(frozen) },
  };
  await ask({ op: "quit" });
  console.log(JSON.stringify(result, null, 2));
}

main(process.argv.slice(2)).catch(fail);
