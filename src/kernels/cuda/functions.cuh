// The functions of elementwise expressions that C lacks, or defines otherwise.

template <class T> constexpr bool is_float = false;
template <> constexpr bool is_float<f32> = true;
template <> constexpr bool is_float<f64> = true;

// Integers wrap, so they are computed without a sign.
template <class T> struct Wrapping { typedef u32 type; };
template <> struct Wrapping<i64> { typedef u64 type; };
template <> struct Wrapping<f32> { typedef f32 type; };
template <> struct Wrapping<f64> { typedef f64 type; };
template <class T> auto wrapping(T x) { return typename Wrapping<T>::type(x); }

template <class T> T add(T a, T b) { return T(wrapping(a) + wrapping(b)); }
template <class T> T subtract(T a, T b) { return T(wrapping(a) - wrapping(b)); }
template <class T> T multiply(T a, T b) { return T(wrapping(a) * wrapping(b)); }
template <class T> T negate(T x) { return T(-wrapping(x)); }

template <class T> bool is_minus_one(T x) { return i64(x) == -1; }

template <class T> T quotient(T a, T b) {
    return b == 0 ? T(0) : is_minus_one(b) ? negate(a) : T(a / b);
}

template <class T> T rest_of(T a, T b) {
    if constexpr (is_float<T>) return fmod(a, b);
    else return b == 0 || is_minus_one(b) ? T(0) : T(a % b);
}

template <class T> T power(T a, T b) {
    if constexpr (is_float<T>) {
        return pow(a, b);
    } else {
        if (i64(b) < 0 && a != 1 && !is_minus_one(a)) return 0;
        T result = 1;
        for (u64 n = i64(b) < 0 ? b & 1 : b; n; n >>= 1, a = multiply(a, a))
            if (n & 1) result = multiply(result, a);
        return result;
    }
}

// A NaN wins, and -0 is less than 0.
template <class T> T least(T a, T b) {
    if constexpr (is_float<T>) return a != a || a < b || (a == b && signbit(a)) ? a : b;
    else return a < b ? a : b;
}

template <class T> T greatest(T a, T b) {
    if constexpr (is_float<T>) return a != a || a > b || (a == b && signbit(b)) ? a : b;
    else return a > b ? a : b;
}

template <class T> T magnitude(T x) {
    if constexpr (is_float<T>) return fabs(x);
    else return i64(x) < 0 ? negate(x) : x;
}

template <class T> T sign(T x) { return x > T(0) ? T(1) : x < T(0) ? T(-1) : x; }
template <class T> T relu(T x) { return x < T(0) ? T(0) : x; }
template <class T> T annul(T a, T b) { return a != a && b == 0 ? T(0) : a; }
template <class T> T invert(T x) { return T(~x); }
inline bool invert(bool x) { return !x; }

template <class T> T sigmoid(T x) {
    T small = exp(-fabs(x));
    return (x < 0 ? small : T(1)) / (1 + small);
}

template <class T> T softplus(T x) { return relu(x) + log1p(exp(-fabs(x))); }

// Reflects a negative argument, recurs upwards, and ends with the asymptotic series.
template <class T> T digamma(T argument) {
    const f64 pi = 3.141592653589793;
    f64 x = argument, sum = 0;
    if (x <= 0) {
        if (x == floor(x)) return nan("");
        sum = -pi * cospi(x) / sinpi(x);
        x = 1 - x;
    }
    for (; x < 12; x += 1) sum -= 1 / x;
    f64 r = 1 / (x * x);
    f64 tail = r * (1. / 240 - r * (1. / 132 - r * (691. / 32760)));
    tail = r * (1. / 12 - r * (1. / 120 - r * (1. / 252 - tail)));
    return T(sum + log(x) - 0.5 / x - tail);
}

// Hurwitz's function of a positive argument: a sum, and then Euler and Maclaurin's series.
inline f64 zeta_of_positive(f64 x, f64 s) {
    const f64 divisors[] = {12, -720, 30240, -1209600, 47900160, -1307674368000. / 691};
    f64 sum = 0;
    for (; x < 16 + 2 * s; x += 1) sum += pow(x, -s);
    f64 tail = 0.5, factor = s / x;
    for (int k = 0; k < 6; k++) {
        tail += factor / divisors[k];
        factor *= (s + 2 * k + 1) * (s + 2 * k + 2) / (x * x);
    }
    return sum + pow(x, 1 - s) / (s - 1) + tail * pow(x, -s);
}

template <class T> T zeta(T argument, T order) {
    const f64 x = argument, s = order, fraction = x - floor(x);
    if (!(s >= 2 && s < 100 && s == floor(s)) || (x <= 0 && fraction == 0)) return nan("");
    if (!(x <= 0)) return T(zeta_of_positive(x, s));
    if (fraction == 1) return T(pow(x, -s));
    f64 negative_terms = zeta_of_positive(1 - fraction, s) - zeta_of_positive(1 - x, s);
    return T(zeta_of_positive(fraction, s) + pow(-1.0, s) * negative_terms);
}
