// Pan and zoom: drag or scroll to pan, pinch or Ctrl and the wheel to zoom.

const MARGIN = 16;
const DRAG_THRESHOLD = 4;
const [SMALLEST, LEGIBLE, NATURAL, LARGEST] = [0.01, 0.8, 1.15, 4];
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export class Viewport {
  x = 0;
  y = 0;
  scale = 1;
  isMoved = false; // since the last fit
  #keepsLegible = true;
  #pointers = new Map();
  #dragged = 0;

  constructor(canvas, content) {
    this.canvas = canvas;
    this.content = content;
    canvas.addEventListener("wheel", (event) => this.#scroll(event), { passive: false });
    canvas.addEventListener("pointerdown", (event) => {
      if (event.button === 0) this.#pointers.set(event.pointerId, event);
      this.#dragged = 0;
    });
    addEventListener("pointermove", (event) => this.#drag(event));
    for (const name of ["pointerup", "pointercancel"]) {
      addEventListener(name, (event) => this.#pointers.delete(event.pointerId));
    }
  }

  /** Whether the last press moved the view, and so was no click. */
  get wasDragged() {
    return this.#dragged > DRAG_THRESHOLD;
  }

  get #frame() {
    return this.canvas.getBoundingClientRect();
  }

  #scroll(event) {
    event.preventDefault();
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 24;
    if (event.ctrlKey || event.metaKey)
      this.zoom(Math.exp(-clamp(event.deltaY * unit, -25, 25) / 100), event);
    else this.pan(-event.deltaX * unit, -event.deltaY * unit);
  }

  #drag(event) {
    const last = this.#pointers.get(event.pointerId);
    if (!last) return;
    this.#pointers.set(event.pointerId, event);
    const distance = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
    const other = [...this.#pointers.values()].find((pointer) => pointer !== event);
    this.#dragged += distance(event, last);
    if (other) this.zoom(distance(event, other) / (distance(last, other) || 1), other);
    else this.pan(event.clientX - last.clientX, event.clientY - last.clientY);
  }

  pan(dx, dy) {
    this.x += dx;
    this.y += dy;
    this.isMoved = true;
    this.content.setAttribute("transform", `translate(${this.x} ${this.y}) scale(${this.scale})`);
  }

  /** About the pointer, or else the middle. */
  zoom(factor, pointer) {
    const { left, top, width, height } = this.#frame;
    const [x, y] = pointer
      ? [pointer.clientX - left, pointer.clientY - top]
      : [width / 2, height / 2];
    const growth = clamp(this.scale * factor, SMALLEST, LARGEST) / this.scale;
    this.scale *= growth;
    this.pan((x - this.x) * (1 - growth), (y - this.y) * (1 - growth));
  }

  /**
   * With `legible`, a drawing that would be too small to read is shown from its top.
   * By default, it fits as it last did.
   */
  fit({ width, height }, legible = this.#keepsLegible) {
    this.#keepsLegible = legible;
    const frame = this.#frame;
    const [across, down] = [
      (frame.width - 2 * MARGIN) / width,
      (frame.height - 2 * MARGIN) / height,
    ];
    const least = legible ? clamp(across, LEGIBLE * 0.75, LEGIBLE) : SMALLEST;
    this.scale = clamp(Math.min(across, down), least, NATURAL);
    this.x = (frame.width - width * this.scale) / 2;
    this.y = Math.max((frame.height - height * this.scale) / 2, MARGIN);
    this.pan(0, 0);
    this.isMoved = false;
  }

  /** Pans as little as brings the rectangle into view, or its top left if it is too large. */
  reveal({ x, y, width, height }) {
    const shift = (start, size, room) =>
      Math.max(Math.min(0, room - MARGIN - start - size), MARGIN - start);
    const { scale } = this;
    const dx = shift(this.x + x * scale, width * scale, this.#frame.width);
    const dy = shift(this.y + y * scale, height * scale, this.#frame.height);
    if (Math.hypot(dx, dy) > 1) this.pan(dx, dy);
  }

  /** Brings a rectangle toward the middle, but no further than keeps the view filled. */
  centre(rectangle, drawing) {
    this.scale = Math.max(this.scale, LEGIBLE);
    const along = (start, size) => {
      const room = this.#frame[size];
      const spare = room - drawing[size] * this.scale;
      const centred = room / 2 - (rectangle[start] + rectangle[size] / 2) * this.scale;
      return spare > 0 ? spare / 2 : clamp(centred, spare - MARGIN, MARGIN);
    };
    this.pan(along("x", "width") - this.x, along("y", "height") - this.y);
    this.reveal(rectangle);
  }

  /** Moves the view so that `after` lies where `before` did. */
  follow(before, after) {
    const dx = before.x + before.width / 2 - after.x - after.width / 2;
    this.pan(dx * this.scale, (before.y - after.y) * this.scale);
  }

  /** How far a rectangle's top is from the middle of the view, in the drawing's units. */
  distanceTo({ x, y, width }, frame = this.#frame) {
    return Math.hypot(
      x + width / 2 - (frame.width / 2 - this.x) / this.scale,
      y - (frame.height / 2 - this.y) / this.scale,
    );
  }
}
