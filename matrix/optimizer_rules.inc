/* The rules, for one value of a key. Included once for each float type, with `real`, NAME,
 * LARGEST and CLIP defined. Each takes the value, its gradient and up to two states.
 *
 * What can overflow is held at LARGEST, since an infinity would soon meet a 0 or another infinity
 * and leave NaN for good. What is squared is first clipped to CLIP. A NaN passes through. */

/* The settings, with all that depends only on the step's number worked out. */
typedef struct {
    real rate, l1, l2, eps, momentum, beta;
    real keep1, take1, keep2, take2; /* of the running means of the gradient and its square */
} NAME(factors);

static NAME(factors) NAME(factors_of)(const gb_optimizer *o, uint64_t step)
{
    const double keep2 = o->rule == GB_RMSPROP ? o->alpha : o->rule == GB_ADAM ? o->beta2 : o->rho;
    return (NAME(factors)){
        .rate = (real)fmin(rate_at(o, step), LARGEST),
        .l1 = (real)o->l1,
        .l2 = (real)o->l2,
        .eps = (real)o->eps,
        .momentum = (real)o->momentum,
        .beta = (real)o->beta,
        .keep1 = (real)o->beta1,
        .take1 = (real)(1 - o->beta1),
        .keep2 = (real)keep2,
        .take2 = (real)(1 - keep2),
    };
}

#define RULE(name)                                                                                 \
    GB_INLINE void NAME(name)(const NAME(factors) k, bool penalised, real *w, real g,              \
                              UNUSED real *a, UNUSED real *b)

GB_INLINE real NAME(at_most)(real x, real most)
{
    return most < x ? most : x;
}

GB_INLINE real NAME(within)(real x, real most)
{
    return NAME(at_most)(-most > x ? -most : x, most);
}

GB_INLINE real NAME(soft)(real x, real by)
{
    const real above = x - by, below = x + by;
    return (above < 0 ? 0 : above) + (below > 0 ? 0 : below);
}

#define FINITE(x) NAME(within)(x, LARGEST)
#define FINITE_SIZE(x) NAME(at_most)(x, LARGEST) /* of what is never negative */
#define CLIPPED(x) NAME(within)(x, CLIP)
#define DECAYED(g) (penalised ? (g) + k.l2 * *w : (g))
#define ADAPTED(squares) FINITE_SIZE(k.rate / (sqrt(squares) + k.eps))
#define MOVE(by, step_size)                                                                        \
    (*w = penalised ? NAME(soft)(FINITE(*w - (by)), k.l1 * (step_size)) : FINITE(*w - (by)))

RULE(sgd)
{
    MOVE(k.rate * FINITE(DECAYED(g)), k.rate);
}

RULE(sgd_momentum)
{
    *a = FINITE(k.momentum * *a + DECAYED(g));
    MOVE(k.rate * *a, k.rate);
}

RULE(adagrad)
{
    g = CLIPPED(DECAYED(g));
    *a = FINITE_SIZE(*a + g * g);
    const real step_size = ADAPTED(*a);
    MOVE(step_size * g, step_size);
}

/* The rate is the key's step size already. */
RULE(adapted)
{
    MOVE(k.rate * CLIPPED(DECAYED(g)), k.rate);
}

/* The accumulator has this step's squares already. */
RULE(rowwise)
{
    const real step_size = ADAPTED(*a);
    MOVE(step_size * CLIPPED(DECAYED(g)), step_size);
}

static void NAME(accumulate)(real l2, real dim, const real *w, const real *g, real *sums,
                             size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const real decayed = CLIPPED(g[i] + l2 * w[i]);
        sums[i] = FINITE_SIZE(sums[i] + decayed * decayed / dim);
    }
}

RULE(rmsprop)
{
    g = CLIPPED(DECAYED(g));
    *a = k.keep2 * *a + k.take2 * g * g;
    const real step_size = ADAPTED(*a);
    MOVE(step_size * g, step_size);
}

RULE(rmsprop_momentum)
{
    g = CLIPPED(DECAYED(g));
    *a = k.keep2 * *a + k.take2 * g * g;
    const real scale = 1 / (sqrt(*a) + k.eps);
    *b = FINITE(k.momentum * *b + scale * g);
    MOVE(k.rate * *b, FINITE_SIZE(k.rate * scale));
}

RULE(adadelta)
{
    g = CLIPPED(DECAYED(g));
    *a = k.keep2 * *a + k.take2 * g * g;
    const real scale = sqrt(FINITE_SIZE(FINITE_SIZE(*b + k.eps) / (*a + k.eps)));
    const real delta = CLIPPED(scale * g);
    *b = k.keep2 * *b + k.take2 * delta * delta;
    MOVE(k.rate * delta, FINITE_SIZE(k.rate * scale));
}

RULE(adam)
{
    g = CLIPPED(DECAYED(g));
    *a = k.keep1 * *a + k.take1 * g;
    *b = k.keep2 * *b + k.take2 * g * g;
    const real step_size = ADAPTED(*b);
    MOVE(step_size * *a, step_size);
}

/* The penalties are part of the formula. */
RULE(ftrl)
{
    (void)penalised;
    const real per_rate = 1 / k.rate, root_before = sqrt(*b);
    g = CLIPPED(g);
    *b = FINITE_SIZE(*b + g * g);
    const real root = sqrt(*b);
    *a = FINITE(*a + (g - FINITE_SIZE((root - root_before) * per_rate) * *w));
    const real curvature = k.l2 + (k.beta + root) * per_rate;
    *w = curvature == 0 ? 0 : FINITE(NAME(soft)(-*a, k.l1) / curvature);
}

#undef RULE
#undef FINITE
#undef FINITE_SIZE
#undef CLIPPED
#undef DECAYED
#undef ADAPTED
#undef MOVE
#undef real
#undef NAME
#undef LARGEST
#undef CLIP
