// One layer, forward and backward, on the pixels that changed.
//
// A convolution's weights are [places in the patch, inputs, outputs]. Its products are taken in
// tiles that fit the registers. Each sum has one order, whichever tile it falls into.
// In the backward pass, row i of an output and of its gradient belongs to `computed[i]`.

#include "maps.h"
#include "vectors.h"

enum {
    TILE_PIXELS = 6,
    TILE_INPUTS = 4,   // Of the weights' gradient.
    TILE_VECTORS = 2,  // Or one, for channels that do not fill two.
    BLOCK_PIXELS =
        64,  // What the weights' gradient takes at a time, so that it stays in the cache.
};

typedef Vector Tile[TILE_PIXELS][TILE_VECTORS];

// Such a function is compiled anew for each constant `vectors`, and its tile stays in registers.
#define INLINED static inline __attribute__((always_inline))

static inline int fills_tiles(int channels) { return channels % (TILE_VECTORS * LANES) == 0; }

static inline float relu(float value) { return value < 0 ? 0 : value; }  // NaN stays NaN.

static inline void add_to(float *restrict sums, const float *restrict values, int length) {
    for (int i = 0; i < length; i++) sums[i] += values[i];
}

// Adds the product of rows with `length` numbers, and a matrix whose rows are `stride` apart.
INLINED void multiply_add(Tile tile, const float *const *rows, const float *matrix, int length,
                          int stride, int vectors) {
    for (int i = 0; i < length; i++, matrix += stride)
        for (int pixel = 0; pixel < TILE_PIXELS; pixel++)
            for (int v = 0; v < vectors; v++)
                tile[pixel][v] += rows[pixel][i] * ((const Vector *)matrix)[v];
}

// Writes [places, count] pointers to the inputs of some pixels. The last pixel fills up a tile.
static void gather(const Layer *layer, const Map *input, const Pixel *pixels, int available,
                   int count, const float *zeros, const float **patches) {
    int rows[places_of(layer)];
    for (int i = 0; i < count; i++) {
        find_patch(layer, input, pixels[smaller(i, available - 1)], rows);
        for (int place = 0; place < places_of(layer); place++)
            patches[place * count + i] =
                rows[place] == PADDING ? zeros : values_at(input, rows[place]);
    }
}

INLINED void convolve_tile(const Layer *layer, const float *const *patches, const float *w,
                           const float *b, float *const *targets, int vectors) {
    int inputs = layer->input.channels;
    int outputs = layer->output.channels;
    for (int column = 0; column < outputs; column += vectors * LANES) {
        Tile tile;
        for (int pixel = 0; pixel < TILE_PIXELS; pixel++)
            for (int v = 0; v < vectors; v++) tile[pixel][v] = ((const Vector *)(b + column))[v];
        for (int place = 0; place < places_of(layer); place++) {
            const float *matrix = w + place * inputs * outputs + column;
            multiply_add(tile, patches + place * TILE_PIXELS, matrix, inputs, outputs, vectors);
        }
        for (int pixel = 0; pixel < TILE_PIXELS; pixel++)
            for (int v = 0; v < vectors; v++)
                ((Vector *)(targets[pixel] + column))[v] = tile[pixel][v];
    }
}

static void convolve(const Layer *layer, const Map *input, const Map *skipped, const float *w,
                     const float *b, const Map *output) {
    int outputs = layer->output.channels;
    float zeros[layer->input.channels];
    memset(zeros, 0, sizeof zeros);
    const float *patches[places_of(layer) * TILE_PIXELS];
    for (int first = 0; first < *output->count; first += TILE_PIXELS) {
        const Pixel *pixels = output->computed + first;
        int count = smaller(TILE_PIXELS, *output->count - first);
        gather(layer, input, pixels, count, TILE_PIXELS, zeros, patches);
        float *targets[TILE_PIXELS];
        for (int i = 0; i < TILE_PIXELS; i++)
            targets[i] = values_at(output, row_of(output, pixels[smaller(i, count - 1)]));
        if (fills_tiles(outputs))
            convolve_tile(layer, patches, w, b, targets, TILE_VECTORS);
        else
            convolve_tile(layer, patches, w, b, targets, 1);
        for (int i = 0; i < count; i++) {
            if (layer->relu)
                for (int c = 0; c < outputs; c++) targets[i][c] = relu(targets[i][c]);
            if (skipped)
                add_to(targets[i], values_at(skipped, row_of(skipped, pixels[i])), outputs);
        }
    }
}

// Adds the products of `count` inputs at one place with `dy` to that place's gradient.
INLINED void add_outer_products(const Layer *layer, const float *const *rows, const float *dy,
                                int count, float *dw, int vectors) {
    int outputs = layer->output.channels;
    for (int column = 0; column < outputs; column += vectors * LANES) {
        for (int first = 0; first < layer->input.channels; first += TILE_INPUTS) {
            Vector tile[TILE_INPUTS][TILE_VECTORS];
            for (int i = 0; i < TILE_INPUTS; i++)
                for (int v = 0; v < vectors; v++) tile[i][v] = (Vector){0};
            for (int pixel = 0; pixel < count; pixel++) {
                const float *x = rows[pixel] + first;
                Vector gradient[TILE_VECTORS];
                for (int v = 0; v < vectors; v++) {
                    gradient[v] = ((const Vector *)(dy + pixel * outputs + column))[v];
                    KEEP_IN_REGISTER(gradient[v]);
                }
                for (int i = 0; i < TILE_INPUTS; i++)
                    for (int v = 0; v < vectors; v++) tile[i][v] += x[i] * gradient[v];
            }
            for (int i = 0; i < TILE_INPUTS; i++)
                for (int v = 0; v < vectors; v++)
                    ((Vector *)(dw + (first + i) * outputs + column))[v] += tile[i][v];
        }
    }
}

static void weight_gradient(const Layer *layer, const Map *input, const Map *output,
                            const float *d_output, float *dw, float *db) {
    int outputs = layer->output.channels;
    int per_place = layer->input.channels * outputs;
    float zeros[layer->input.channels];
    memset(zeros, 0, sizeof zeros);
    memset(dw, 0, sizeof(float) * places_of(layer) * per_place);
    memset(db, 0, sizeof(float) * outputs);
    const float *patches[places_of(layer) * BLOCK_PIXELS];
    for (int first = 0; first < *output->count; first += BLOCK_PIXELS) {
        int count = smaller(BLOCK_PIXELS, *output->count - first);
        const float *dy = d_output + (size_t)first * outputs;
        gather(layer, input, output->computed + first, count, count, zeros, patches);
        for (int place = 0; place < places_of(layer); place++) {
            const float *const *rows = patches + place * count;
            if (fills_tiles(outputs))
                add_outer_products(layer, rows, dy, count, dw + place * per_place, TILE_VECTORS);
            else
                add_outer_products(layer, rows, dy, count, dw + place * per_place, 1);
        }
        float sums[outputs];
        memset(sums, 0, sizeof sums);
        for (int i = 0; i < count; i++) add_to(sums, dy + i * outputs, outputs);
        add_to(db, sums, outputs);
    }
}

// Adds the product of a tile's `dy` with one place's [outputs, inputs] weights to the `targets`.
INLINED void scatter_tile(const Layer *layer, const float *const *dy, const float *transposed,
                          float *const *targets, int vectors) {
    int inputs = layer->input.channels;
    for (int column = 0; column < inputs; column += vectors * LANES) {
        Tile tile;
        for (int pixel = 0; pixel < TILE_PIXELS; pixel++)
            for (int v = 0; v < vectors; v++) tile[pixel][v] = (Vector){0};
        multiply_add(tile, dy, transposed + column, layer->output.channels, inputs, vectors);
        for (int pixel = 0; pixel < TILE_PIXELS; pixel++)
            for (int v = 0; v < vectors; v++)
                ((Vector *)(targets[pixel] + column))[v] += tile[pixel][v];
    }
}

// `transposed` is room for the weights as [places, outputs, inputs].
static void input_gradient(const Layer *layer, const Map *input, const Map *output, const float *w,
                           float *transposed, const float *d_output, float *d_input) {
    int inputs = layer->input.channels;
    int outputs = layer->output.channels;
    int places = places_of(layer);
    for (int place = 0; place < places; place++)
        for (int i = 0; i < inputs; i++)
            for (int o = 0; o < outputs; o++) transposed[(place * outputs + o) * inputs + i] = *w++;
    float discarded[inputs];  // The gradient of the padding, and of the pixels that fill up a tile.
    memset(discarded, 0, sizeof discarded);
    int rows[TILE_PIXELS][places];
    for (int first = 0; first < *output->count; first += TILE_PIXELS) {
        int count = smaller(TILE_PIXELS, *output->count - first);
        const float *dy[TILE_PIXELS];
        for (int i = 0; i < TILE_PIXELS; i++) {
            int row = first + smaller(i, count - 1);
            dy[i] = d_output + (size_t)row * outputs;
            find_patch(layer, input, output->computed[row], rows[i]);
        }
        for (int place = 0; place < places; place++) {
            float *targets[TILE_PIXELS];
            for (int i = 0; i < TILE_PIXELS; i++) {
                int is_real = i < count && rows[i][place] != PADDING;
                targets[i] = is_real ? d_input + (size_t)rows[i][place] * inputs : discarded;
            }
            const float *matrix = transposed + place * outputs * inputs;
            if (fills_tiles(inputs))
                scatter_tile(layer, dy, matrix, targets, TILE_VECTORS);
            else
                scatter_tile(layer, dy, matrix, targets, 1);
        }
    }
}

// A max pooling. A ReLU is one too: of a single pixel, and zero.
static void take_maxima(const Layer *layer, const Map *input, const Map *output) {
    int channels = layer->output.channels;
    float least = layer->kind == RELU ? 0 : -__builtin_inff();
    int rows[places_of(layer)];
    for (int i = 0; i < *output->count; i++) {
        float *restrict y = values_at(output, row_of(output, output->computed[i]));
        for (int c = 0; c < channels; c++) y[c] = least;
        find_patch(layer, input, output->computed[i], rows);
        for (int place = 0; place < places_of(layer); place++) {
            if (rows[place] == PADDING) continue;
            const float *restrict x = values_at(input, rows[place]);
            for (int c = 0; c < channels; c++) y[c] = (x[c] > y[c]) | (x[c] != x[c]) ? x[c] : y[c];
        }
    }
}

// Of equal values in a patch, the first gets the whole gradient. This uses up `d_output`.
static void maxima_gradient(const Layer *layer, const Map *input, const Map *output,
                            float *d_output, float *d_input) {
    int channels = layer->output.channels;
    int rows[places_of(layer)];
    for (int i = 0; i < *output->count; i++) {
        const float *restrict y = values_at(output, i);
        float *restrict dy = d_output + (size_t)i * channels;
        find_patch(layer, input, output->computed[i], rows);
        for (int place = 0; place < places_of(layer); place++) {
            if (rows[place] == PADDING) continue;
            const float *restrict x = values_at(input, rows[place]);
            float *restrict dx = d_input + (size_t)rows[place] * channels;
            for (int c = 0; c < channels; c++) {
                float gradient = dy[c];
                dx[c] += x[c] == y[c] ? gradient : 0;
                dy[c] = x[c] == y[c] ? 0 : gradient;
            }
        }
    }
}
