// A whole backend in JavaScript, with no dependencies: a few elementwise ops on float32.
//   pytest --backend='exec:node docs/examples/client.mjs' --case onnx/relu
import { connect } from "node:net";

const OPS = {
  Identity: (x) => x, Neg: (x) => -x, Abs: Math.abs, Relu: (x) => Math.max(x, 0), Exp: Math.exp,
  Add: (a, b) => a + b, Sub: (a, b) => a - b, Mul: (a, b) => a * b, Div: (a, b) => a / b,
};
class Unsupported extends Error {}

// The values of one length-delimited protobuf field, which is all of ONNX that we need.
function field(message, number) {
  const found = [];
  let at = 0;
  const varint = () => {
    for (let value = 0, scale = 1; ; scale *= 128) {
      value += (message[at] & 127) * scale;
      if (message[at++] < 128) return value;
    }
  };
  while (at < message.length) {
    const key = varint();
    const size = { 0: () => (varint(), 0), 1: () => 8, 2: varint, 5: () => 4 }[key & 7]();
    if (key >> 3 === number) found.push(message.subarray(at, at + size));
    at += size;
  }
  return found;
}
const texts = (message, number) => field(message, number).map(String);

let nodes, outputs;
const commands = {
  hello: () => [{ type: "ready", protocol: 1, backend: { name: "node", dtypes: ["float32"] } }],

  compile({ model }, data) {
    const [graph] = field(data.subarray(model.offset, model.offset + model.length), 7);
    nodes = field(graph, 1).map((n) => ({ op: texts(n, 4)[0], reads: texts(n, 1), writes: texts(n, 2) }));
    outputs = field(graph, 12).map((output) => texts(output, 1)[0]);
    if (field(graph, 5).length) throw new Unsupported("initializers");
    for (const { op } of nodes) if (!Object.hasOwn(OPS, op)) throw new Unsupported(`the op ${op}`);
    return [{ type: "done" }];
  },

  run({ feeds }, data) {
    const values = new Map();
    for (const [name, feed] of Object.entries(feeds)) {
      if (feed?.dtype !== "float32") throw new Unsupported("values other than float32 tensors");
      const length = feed.shape.reduce((a, b) => a * b, 1);
      const items = Float32Array.from({ length }, (_, i) => data.readFloatLE(feed.offset + 4 * i));
      values.set(name, { shape: feed.shape, items });
    }
    for (const { op, reads, writes } of nodes) {
      const [a, b = a] = reads.map((name) => values.get(name));
      if (String(a.shape) !== String(b.shape)) throw new Unsupported("broadcasting");
      values.set(writes[0], { shape: a.shape, items: a.items.map((x, i) => OPS[op](x, b.items[i])) });
    }
    const anchors = {}, chunks = [];
    let offset = 0;
    for (const name of outputs) {
      const { shape, items } = values.get(name);
      anchors[name] = { kind: "tensor", dtype: "float32", shape, offset };
      chunks.push(Buffer.from(items.buffer));
      offset += items.byteLength;
    }
    return [{ type: "ran", anchors }, Buffer.concat(chunks)];
  },
};

function answer(command, data) {
  try {
    return commands[command.type](command, data);
  } catch (error) {
    const kind = error instanceof Unsupported ? "unsupported" : "error";
    return [{ type: "failed", kind, message: error.message }];
  }
}

function frame(reply, data = Buffer.alloc(0)) {
  const header = Buffer.from(JSON.stringify(reply)), prefix = Buffer.alloc(16, "GCRT");
  prefix.writeUInt32LE(header.length, 4);
  prefix.writeBigUInt64LE(BigInt(data.length), 8);
  return Buffer.concat([prefix, header, data]);
}

const link = connect({ host: "127.0.0.1", port: process.env.GRAPHCERT_PORT, noDelay: true });
link.write(process.env.GRAPHCERT_TOKEN);
let chunks = [], received = 0, wanted = 16;
for await (const chunk of link) {
  chunks.push(chunk);
  if ((received += chunk.length) < wanted) continue;
  const message = Buffer.concat(chunks), dataStart = 16 + message.readUInt32LE(4);
  if (received < (wanted = dataStart + Number(message.readBigUInt64LE(8)))) continue;
  link.write(frame(...answer(JSON.parse(message.subarray(16, dataStart)), message.subarray(dataStart))));
  [chunks, received, wanted] = [[], 0, 16];
}
