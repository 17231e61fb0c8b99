// Prints a store as JSON, using reel.mjs:  node dump.mjs FILE

import { Reel, ReelError } from "./reel.mjs";

/** JSON.stringify, but with a BigInt as a number, and a number that is not finite as a string. */
function json(value) {
  if (typeof value === "bigint") return `${value}`;
  if (typeof value === "number" && !Number.isFinite(value)) return `"${value}"`;
  if (Array.isArray(value)) return `[${value.map(json)}]`;
  if (value === null || typeof value !== "object") return JSON.stringify(value);
  return `{${Object.entries(value).map(([name, member]) => `${json(name)}:${json(member)}`)}}`;
}

function describeSample(field, sample) {
  const found = field.read(sample);
  if (!found) return null;
  if (field.role === "text") return { shape: found.shape, text: Buffer.from(found.elements).toString() };
  const index = field.values(sample)?.map((listed) => ({
    value: listed.value,
    total: listed.total,
    middle: field.nthPixel(sample, listed, Math.floor(listed.total / 2)),
  }));
  return { shape: found.shape, elements: [...found.elements], ...(index && { value_index: index }) };
}

function describe(store) {
  const fields = [...store.fields].map(([name, field]) => {
    const samples = Array.from({ length: store.samples }, (_, sample) => describeSample(field, sample));
    return { name, dtype: field.dtype, role: field.role, tile_edge: field.edge, dims: field.dims, samples };
  });
  const keys = fields.find(({ name }) => name === "key")?.samples ?? [];
  const { samples, fingerprint, unreadable } = store;
  const samples_by_key = keys.map(({ text }) => store.find(text));
  return { samples, fingerprint, attributes: store.attributes(), samples_by_key, unreadable, fields };
}

try {
  console.log(json(describe(new Reel(process.argv[2]))));
} catch (error) {
  if (!(error instanceof ReelError)) throw error;
  console.error(`${process.argv[2]}: ${error.message}`);
  process.exitCode = 1;
}
