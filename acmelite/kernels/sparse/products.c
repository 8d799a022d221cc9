// Matrix products that skip the zeros of their left operand.
//
// After a ReLU, half or more of a layer's inputs are zero, and as many of its outputs' gradients.
// Each sum is taken in the order of the inner axis, so a row's result depends on no other row.

#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <xmmintrin.h>

#include "vectors.h"

enum {
    PANEL_VECTORS = 8,
    PANEL_COLUMNS = PANEL_VECTORS * LANES,
    PANEL_ROWS = 704 / LANES,  // A panel of the right operand stays in the first-level cache.
    BLOCK_ROWS = 256,          // Of the left operand, whose entries are listed at a time.
};

// An operand, which may be the transpose of what lies in memory.
typedef struct {
    const float *values;
    size_t row_stride, column_stride;  // One of them is 1.
} Matrix;

typedef struct {
    float value;
    int offset;  // Of the panel's row that it multiplies.
} Entry;

typedef struct {
    Vector panel[PANEL_ROWS][PANEL_VECTORS];
    Entry entries[BLOCK_ROWS][PANEL_ROWS + 1];
    int counts[BLOCK_ROWS];
} Room;

static Matrix starting_at(Matrix matrix, size_t row, size_t column) {
    matrix.values += row * matrix.row_stride + column * matrix.column_stride;
    return matrix;
}

static void list_entries(Matrix a, int rows, int columns, Room *room) {
    for (int row = 0; row < rows; row++) {
        Entry *entry = room->entries[row];
        const float *value = a.values + row * a.row_stride;
        for (int column = 0; column < columns; column++, value += a.column_stride) {
            unsigned bits;
            memcpy(&bits, value, sizeof bits);
            *entry = (Entry){*value, column * PANEL_COLUMNS};
            // Either sign of zero is skipped, and NaN is not. A branch would be mispredicted.
            entry += bits << 1 != 0;
        }
        room->counts[row] = entry - room->entries[row];
    }
}

// Both sizes are multiples of 4.
static void copy_transposed(Matrix b, int rows, int columns, float *panel) {
    for (int column = 0; column < columns; column += 4) {
        for (int row = 0; row < rows; row += 4) {
            __m128 block[4];
            for (int i = 0; i < 4; i++)
                block[i] = _mm_loadu_ps(b.values + (column + i) * b.column_stride + row);
            _MM_TRANSPOSE4_PS(block[0], block[1], block[2], block[3]);
            for (int i = 0; i < 4; i++)
                _mm_storeu_ps(panel + (row + i) * PANEL_COLUMNS + column, block[i]);
        }
    }
}

static void fill_panel(Matrix b, int rows, int columns, float *panel) {
    if (columns < PANEL_COLUMNS) memset(panel, 0, sizeof(float) * rows * PANEL_COLUMNS);
    if (b.column_stride == 1) {
        for (int row = 0; row < rows; row++)
            memcpy(panel + row * PANEL_COLUMNS, b.values + row * b.row_stride,
                   sizeof(float) * columns);
        return;
    }
    int whole_rows = rows - rows % 4;
    int whole_columns = columns - columns % 4;
    copy_transposed(b, whole_rows, whole_columns, panel);
    for (int row = 0; row < rows; row++)
        for (int column = row < whole_rows ? whole_columns : 0; column < columns; column++)
            panel[row * PANEL_COLUMNS + column] = *starting_at(b, row, column).values;
}

// Writes, or with `add` adds, the product of one row's entries and the panel.
static inline void multiply_row(const Entry *entries, int count, const float *panel, int add,
                                float *c) {
    Vector sums[PANEL_VECTORS];
    for (int v = 0; v < PANEL_VECTORS; v++) sums[v] = add ? ((Vector *)c)[v] : (Vector){0};
    for (const Entry *entry = entries; entry < entries + count; entry++) {
        const Vector *row = (const Vector *)(panel + entry->offset);
        for (int v = 0; v < PANEL_VECTORS; v++) sums[v] += entry->value * row[v];
    }
    for (int v = 0; v < PANEL_VECTORS; v++) ((Vector *)c)[v] = sums[v];
}

static void multiply_panel(const Room *room, int rows, int columns, int add, float *c,
                           size_t stride) {
    const float *panel = (const float *)room->panel;
    float narrow[PANEL_COLUMNS] = {0};  // Stands in for a row of c that ends within the panel.
    for (int row = 0; row < rows; row++, c += stride) {
        if (columns == PANEL_COLUMNS) {
            multiply_row(room->entries[row], room->counts[row], panel, add, c);
            continue;
        }
        if (add) memcpy(narrow, c, sizeof(float) * columns);
        multiply_row(room->entries[row], room->counts[row], panel, add, narrow);
        memcpy(c, narrow, sizeof(float) * columns);
    }
}

static Matrix matrix_of(const float *values, int rows, int columns, int transposed) {
    return transposed ? (Matrix){values, 1, rows} : (Matrix){values, columns, 1};
}

// From [m, k] and [k, n] to [m, n]. Returns 0, or 1 if there is no memory for it.
int multiply(int m, int k, int n, int a_transposed, int b_transposed, const float *a_values,
             const float *b_values, float *c) {
    Matrix a = matrix_of(a_values, m, k, a_transposed);
    Matrix b = matrix_of(b_values, k, n, b_transposed);
    void *memory = malloc(sizeof(Room) + ALIGNMENT);
    if (!memory) return 1;
    Room *room = aligned(memory);
    for (int row = 0; row < m; row += BLOCK_ROWS) {
        int rows = smaller(BLOCK_ROWS, m - row);
        for (int inner = 0; inner < k; inner += PANEL_ROWS) {
            int length = smaller(PANEL_ROWS, k - inner);
            list_entries(starting_at(a, row, inner), rows, length, room);
            for (int column = 0; column < n; column += PANEL_COLUMNS) {
                int columns = smaller(PANEL_COLUMNS, n - column);
                fill_panel(starting_at(b, inner, column), length, columns, (float *)room->panel);
                multiply_panel(room, rows, columns, inner > 0, c + (size_t)row * n + column, n);
            }
        }
    }
    free(memory);
    return 0;
}
