// What the chip takes and pto-isa's CPU simulator does not compile or carry out. A GEMV, whose left
// operand is a plain row, and a product with a phase and a start become the simulator's TMATMUL.
// Phases are dropped, since it has no unit flags. Sums and maxima of integer columns are computed
// here, as is the rounding of an f32 to a whole f32, which it would only copy.
namespace missing {
using namespace pto;

// The row, as the first of a matrix whose shape matches the other operands'.
template <typename Sums, typename Row, typename Right>
auto& as_matrix(Sums&, Row& row, Right&) {
    using Element = typename Row::DType;
    thread_local Element elements[Sums::Rows * Right::Rows];
    thread_local TileLeft<Element, Sums::Rows, Right::Rows, 1, Right::ValidRow> matrix;
    matrix.data() = elements;
    for (int k = 0; k < Right::ValidRow; ++k) matrix.SetElement(0, k, row.GetElement(0, k));
    return matrix;
}

template <AccPhase = AccPhase::Unspecified>
void gemv(auto& sums, auto& row, auto& right) {
    TMATMUL(sums, as_matrix(sums, row, right), right);
}

template <AccPhase = AccPhase::Unspecified>
void gemv_bias(auto& sums, auto& row, auto& right, auto& bias) {
    TMATMUL_BIAS(sums, as_matrix(sums, row, right), right, bias);
}

template <AccPhase = AccPhase::Unspecified>
void gemv_acc(auto& sums, auto& start, auto& row, auto& right) {
    TMATMUL_ACC(sums, start, as_matrix(sums, row, right), right);
}

template <AccPhase = AccPhase::Unspecified>
void matmul_acc(auto& sums, auto& start, auto& left, auto& right) {
    TMATMUL_ACC(sums, start, left, right);
}

template <AccPhase = AccPhase::Unspecified>
void matmul_bias(auto& sums, auto& left, auto& right, auto& bias) {
    TMATMUL_BIAS(sums, left, right, bias);
}

void fold_columns(auto& out, auto& terms, auto fold) {
    for (int column = 0; column < terms.GetValidCol(); ++column) {
        auto total = terms.GetElement(0, column);
        for (int row = 1; row < terms.GetValidRow(); ++row)
            total = fold(total, terms.GetElement(row, column));
        out.SetElement(0, column, total);
    }
}

template <typename Out>
void column_sums(Out& out, auto& terms, auto& scratch, bool in_pairs) {
    if constexpr (std::is_integral_v<typename Out::DType>) fold_columns(out, terms, std::plus());
    else TCOLSUM(out, terms, scratch, in_pairs);
}

template <typename Out>
void column_maxima(Out& out, auto& terms) {
    if constexpr (std::is_floating_point_v<typename Out::DType>) TCOLMAX(out, terms);
    else fold_columns(out, terms, std::ranges::max);
}

template <typename Out, typename In>
void convert(Out& out, In& in, RoundMode mode, SaturationMode saturation) {
    if constexpr (std::is_same_v<typename Out::DType, typename In::DType>) {
        for (int row = 0; row < in.GetValidRow(); ++row)
            for (int column = 0; column < in.GetValidCol(); ++column) {
                float x = in.GetElement(row, column);
                out.SetElement(row, column, mode == RoundMode::CAST_FLOOR ? floorf(x) : rintf(x));
            }
    } else {
        TCVT(out, in, mode, saturation);
    }
}
}  // namespace missing

#define TGEMV missing::gemv
#define TGEMV_BIAS missing::gemv_bias
#define TGEMV_ACC missing::gemv_acc
#define TMATMUL_ACC missing::matmul_acc
#define TMATMUL_BIAS missing::matmul_bias
#define TCOLSUM missing::column_sums
#define TCOLMAX missing::column_maxima
#define TCVT missing::convert
