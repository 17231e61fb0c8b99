// Reads .reel files in Node, following SPEC.md. It reads only the pages asked for, so files may be of any size.
//
//   const store = new Reel("data.reel");
//   const { shape, elements } = store.field("frames").read(store.find("video7")[0]);

import { closeSync, fstatSync, openSync, readSync } from "node:fs";

const PAGE = 4096;
const MAGIC = Buffer.from("8952454c0d0a1a0a", "hex");
const DTYPES = new Map(Object.entries({
  bool: Uint8Array, u8: Uint8Array, i8: Int8Array, u16: Uint16Array, i16: Int16Array, u32: Uint32Array,
  i32: Int32Array, i64: BigInt64Array, f16: Uint16Array, bf16: Uint16Array, f32: Float32Array, f64: Float64Array,
}));
const NDIMS = new Map(Object.entries({ image: [3, 4], mask: [2, 3], tensor: [0, 8], text: [1, 1], category: [0, 0] }));

/** The file is not a store, is damaged, or needs a newer reader. */
export class ReelError extends Error {}

function check(holds, problem) {
  if (!holds) throw new ReelError(problem);
}

const CRC_TABLE = Int32Array.from({ length: 256 }, (_, crc) => {
  for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0xedb88320 : 0);
  return crc;
});
const crc32 = (bytes) => ~bytes.reduce((crc, byte) => (crc >>> 8) ^ CRC_TABLE[(crc ^ byte) & 255], -1) >>> 0;

// Numbers above 2^53 lose their low bits here, but stay too large to pass any bounds check.
const u64 = (bytes, at) => Number(bytes.readBigUInt64LE(at));
const u64OrNull = (bytes, at) => (bytes.readBigInt64LE(at) === -1n ? null : u64(bytes, at));
const product = (numbers) => numbers.reduce((a, b) => a * b, 1);

function part(region, offset, length) {
  check(offset + length <= region.length, "an offset points outside its region");
  return { offset: region.offset + offset, length };
}

/** The first of 0 to count - 1 that is not `below`, or count. */
function search(count, below) {
  let low = 0;
  for (let high = count; low < high; ) {
    const middle = Math.floor((low + high) / 2);
    if (below(middle)) low = middle + 1;
    else high = middle;
  }
  return low;
}

function fromF16(bits) {
  const [sign, exponent, fraction] = [bits >> 15 ? -1 : 1, (bits >> 10) & 31, bits & 1023];
  if (exponent === 31) return fraction ? NaN : sign * Infinity;
  return sign * (exponent ? (1024 + fraction) * 2 ** (exponent - 25) : fraction * 2 ** -24);
}

/** An open file. `fields` maps names to those it can read, and `unreadable` lists the others. */
export class Reel {
  fields = new Map();
  unreadable = [];

  constructor(path) {
    this.file = openSync(path, "r");
    try {
      this.#readHead(fstatSync(this.file).size);
    } catch (error) {
      this.close();
      throw error;
    }
  }

  close() {
    closeSync(this.file);
  }

  #readHead(size) {
    check(MAGIC.equals(this.#raw(0, Math.min(size, 8))), "not a .reel file");
    const header = this.#raw(0, 256);
    const [version, crc, headerLen, entryLen, count, namesLen] =
      [8, 12, 24, 28, 32, 36].map((at) => header.readUInt32LE(at));
    check(version <= 1, "the file needs a newer reader");
    const bounded = [headerLen, entryLen].every((len) => len >= 256 && len <= PAGE) && namesLen <= PAGE * count;
    check(version === 1 && bounded && count <= 65536, "the header is damaged");
    const names = { offset: headerLen + count * entryLen, length: namesLen };
    const head = this.#raw(0, names.offset + namesLen);
    check(crc32(head.fill(0, 12, 16)) === crc, "the header is damaged");
    check(u64(header, 16) === 0, "the file needs a newer reader");
    this.samples = u64(header, 40);
    check(u64(header, 48) === size && this.samples <= size, "the file is truncated or too long");
    [this.bodyStart, this.bodyEnd] = [Math.ceil(head.length / PAGE) * PAGE, u64(header, 88)];
    const checksumsLen = u64(header, 96);
    const fitting = this.bodyEnd % PAGE === 0 && checksumsLen * PAGE === 4 * (this.bodyEnd - this.bodyStart);
    check(fitting && this.bodyEnd + checksumsLen === size, "the checksums are misplaced");
    this.fingerprint = header.toString("hex", 104, 136);
    [this.keyOrder, this.attributeRegion] = [56, 72].map((at) => this.region(header, at));

    for (let start = headerLen; start < names.offset; start += entryLen) {
      const entry = head.subarray(start, start + 256);
      const { offset, length } = part(names, entry.readUInt32LE(32), entry.readUInt32LE(36));
      const name = head.toString("utf8", offset, offset + length);
      const [dtype, role, layout, encoding] =
        [0, 8, 16, 24].map((at) => entry.toString("latin1", at, at + 8).replace(/\0+$/, ""));
      if (DTYPES.has(dtype) && NDIMS.has(role) && ["plain", "tiled"].includes(layout) && encoding === "raw") {
        this.fields.set(name, new Field(this, entry, dtype, role, layout === "tiled"));
      } else {
        this.unreadable.push(name);
      }
    }
  }

  #raw(offset, length) {
    const bytes = Buffer.alloc(length);
    for (let done = 0, count; done < length; done += count) {
      count = readSync(this.file, bytes, done, Math.min(length - done, 2 ** 30), offset + done);
      check(count > 0, "the file is truncated");
    }
    return bytes;
  }

  region(bytes, at) {
    const [offset, length] = [u64(bytes, at), u64(bytes, at + 8)];
    check(length === 0 || (offset >= this.bodyStart && offset + length <= this.bodyEnd), "a region lies outside the body");
    return { offset, length };
  }

  /** Bytes of the body, verified. */
  read({ offset, length }) {
    if (length === 0) return Buffer.alloc(0);
    const start = offset - (offset % PAGE);
    const count = Math.ceil((offset + length - start) / PAGE);
    const pages = this.#raw(start, count * PAGE);
    const checksums = this.#raw(this.bodyEnd + (4 * (start - this.bodyStart)) / PAGE, 4 * count);
    for (let page = 0; page < count; page++) {
      const crc = crc32(pages.subarray(page * PAGE, (page + 1) * PAGE));
      check(crc === checksums.readUInt32LE(4 * page), `the page at ${start + page * PAGE} is damaged`);
    }
    return pages.subarray(offset - start, offset - start + length);
  }

  attributes() {
    return JSON.parse(this.read(this.attributeRegion).toString());
  }

  field(name) {
    check(!this.unreadable.includes(name), `field ${name} needs a newer reader`);
    check(this.fields.has(name), `there is no field ${name}`);
    return this.fields.get(name);
  }

  /** The samples with this key, in a file that has keys: one for each split that has it. */
  find(key) {
    const sampleAt = (rank) => u64(this.read(part(this.keyOrder, 8 * rank, 8)), 0);
    const order = (rank) => Buffer.compare(this.field("key").read(sampleAt(rank)).elements, Buffer.from(key));
    const found = [];
    for (let rank = search(this.samples, (r) => order(r) < 0); rank < this.samples && !order(rank); rank++) {
      found.push(sampleAt(rank));
    }
    return found;
  }
}

/** One entry of the field table. `dims` has null where a dimension varies. */
class Field {
  constructor(store, entry, dtype, role, tiled) {
    const [ndim, [least, most]] = [entry.readUInt32LE(40), NDIMS.get(role)];
    check(ndim >= least && ndim <= most, "the dimensions do not suit the role");
    Object.assign(this, { store, dtype, role, size: DTYPES.get(dtype).BYTES_PER_ELEMENT });
    [this.edge, this.rowLen] = [tiled ? entry.readUInt32LE(44) : 0, u64(entry, 48)];
    check(!tiled || (["image", "mask"].includes(role) && this.edge >= 1 && this.edge <= 4096), "the tiles are malformed");
    this.dims = Array.from({ length: ndim }, (_, axis) => u64OrNull(entry, 64 + 8 * axis));
    [this.data, this.index, this.valueTable, this.valueData] = [128, 144, 160, 176].map((at) => store.region(entry, at));
    check(this.rowLen ? this.rowLen >= 16 + 8 * ndim : !this.dims.includes(null), "the index is malformed");
  }

  /** A picture's dimensions, and how many tiles a frame has. */
  #grid(shape) {
    const [frames, height, width, channels] = (this.role === "mask" ? [1, ...shape, 1] : [1, ...shape]).slice(-4);
    return { frames, height, width, channels, down: Math.ceil(height / this.edge), across: Math.ceil(width / this.edge) };
  }

  #storedLength(shape) {
    if (!this.edge) return this.size * product(shape);
    const { frames, down, across, channels } = this.#grid(shape);
    return product([this.size, frames, down, across, this.edge, this.edge, channels]);
  }

  /** Where a sample lies in the file, and its shape. Null if it lacks the field. */
  locate(sample) {
    check(Number.isInteger(sample) && sample >= 0 && sample < this.store.samples, "there is no such sample");
    if (!this.rowLen) {
      const length = this.#storedLength(this.dims);
      return { ...part(this.data, sample * length, length), shape: this.dims };
    }
    const row = this.store.read(part(this.index, sample * this.rowLen, 16 + 8 * this.dims.length));
    if (u64OrNull(row, 0) === null) return null;
    const shape = this.dims.map((_, axis) => u64(row, 16 + 8 * axis));
    check(u64(row, 8) === this.#storedLength(shape), "an index row is malformed");
    return { ...part(this.data, u64(row, 0), u64(row, 8)), shape };
  }

  #elements(bytes) {
    const array = new (DTYPES.get(this.dtype))(new Uint8Array(bytes).buffer);
    if (this.dtype === "bf16") return new Float32Array(Uint32Array.from(array, (bits) => bits << 16).buffer);
    return this.dtype === "f16" ? Float32Array.from(array, fromF16) : array;
  }

  /** A sample's shape, and its elements as a typed array in C order: f16 and bf16 as floats, text as bytes. */
  read(sample) {
    const found = this.locate(sample);
    if (!found) return null;
    const [{ shape }, { edge }, stored] = [found, this, this.store.read(found)];
    if (!edge || !stored.length) return { shape, elements: this.#elements(stored) };
    const { frames, height, width, channels, down, across } = this.#grid(shape);
    const [pixel, bytes] = [channels * this.size, Buffer.alloc(this.size * product(shape))];
    for (let t = 0, to = 0; t < frames; t++) {
      for (let y = 0; y < height; y++) {
        for (let column = 0; column < across; column++) {
          const from = (((t * down + Math.floor(y / edge)) * across + column) * edge + (y % edge)) * edge * pixel;
          to += stored.copy(bytes, to, from, from + Math.min(edge, width - column * edge) * pixel);
        }
      }
    }
    return { shape, elements: this.#elements(bytes) };
  }

  /** Each value of a mask as a BigInt, with its total and where its rows lie. Null without a value index. */
  values(sample) {
    if (!this.valueTable.length) return null;
    const place = this.store.read(part(this.valueTable, 16 * sample, 16));
    const index = part(this.valueData, u64(place, 0), u64(place, 8));
    if (!index.length) return null;
    const count = u64(this.store.read(part(index, 0, 8)), 0);
    const directory = this.store.read(part(index, 8, 32 * count));
    return Array.from({ length: count }, (_, v) => ({
      value: directory.readBigInt64LE(32 * v),
      total: u64(directory, 32 * v + 8),
      rows: part(index, u64(directory, 32 * v + 16), 8 * u64(directory, 32 * v + 24)),
    }));
  }

  /** The frame, row and column of the nth pixel of one of `values(sample)`, found by reading one block. */
  nthPixel(sample, { value, rows }, n) {
    const row = (number) => this.store.read(part(rows, 8 * number, 8)).readBigUInt64LE(0);
    const [found, after] = [this.locate(sample), search(rows.length / 8, (number) => row(number) >> 26n <= n)];
    check(after > 0 && found?.length, "the value index is malformed");
    const [before, block] = [Number(row(after - 1) >> 26n), Number(row(after - 1) % 2n ** 26n)];
    const [{ height, width, down, across }, { edge, size }] = [this.#grid(found.shape), this];
    const perFrame = edge ? down * across : Math.ceil((height * width) / 4096);
    const [frame, number] = [Math.floor(block / perFrame), block % perFrame];
    const first = edge ? block * edge * edge : frame * height * width + number * 4096;
    const count = edge ? edge * edge : Math.min(4096, height * width - number * 4096);
    const pixels = this.#elements(this.store.read(part(found, first * size, count * size)));
    for (let i = 0, left = n - before; i < count; i++) {
      const y = edge ? Math.floor(number / across) * edge + Math.floor(i / edge) : Math.floor((number * 4096 + i) / width);
      const x = edge ? (number % across) * edge + (i % edge) : (number * 4096 + i) % width;
      // Loose equality compares a number with a BigInt by value.
      if (y < height && x < width && pixels[i] == value && left-- === 0) return [frame, y, x];
    }
    throw new ReelError("the value index is malformed");
  }
}
