"""Bodies in plain LLVM for the bfloat16 instructions, so that their kernels run anywhere. Tiles serve one thread."""

import re

INSTRUCTIONS = re.compile(r'"llvm\.x86\.(?:avx512bf16\.)?(ldtilecfg|tile\w+|tdpbf16ps|dpbf16ps)[.\d]*"')


def _rows(body):
    """Runs `body` for each `%row` of the tile `%t`, which is at `%place`."""
    return f"""{{
    start:
      br label %each
    each:
      %row = phi i64 [0, %start], [%next, %each]
      %place = getelementptr [16 x <16 x i32>], ptr @tiles, i8 %t, i64 %row
      {body}
      %next = add i64 %row, 1
      %more = icmp ult i64 %next, 16
      br i1 %more, label %each, label %end
    end:
      ret void
    }}"""


_IN_MEMORY = "%offset = mul i64 %row, %pitch\n%memory = getelementptr i8, ptr %base, i64 %offset\n"
_LOAD = _rows(_IN_MEMORY + "%v = load <16 x i32>, ptr %memory, align 1\nstore <16 x i32> %v, ptr %place")
_STORE = _rows(_IN_MEMORY + "%v = load <16 x i32>, ptr %place\nstore <16 x i32> %v, ptr %memory, align 1")
_MULTIPLY = _rows("call void @add_row(ptr %place, i64 %row, i8 %x, i8 %y)")

BODIES = f"""
@tiles = internal global [8 x [16 x <16 x i32>]] zeroinitializer

define void @ldtilecfg(ptr %configuration) {{ ret void }}
define void @tilerelease() {{ ret void }}
define void @tilezero(i8 %t) {_rows("store <16 x i32> zeroinitializer, ptr %place")}
define void @tileloadd64(i8 %t, ptr %base, i64 %pitch) {_LOAD}
define void @tileloaddt164(i8 %t, ptr %base, i64 %pitch) {_LOAD}
define void @tilestored64(i8 %t, ptr %base, i64 %pitch) {_STORE}
define void @tdpbf16ps(i8 %t, i8 %x, i8 %y) noinline {_MULTIPLY}

define internal void @add_row(ptr %totals, i64 %row, i8 %x, i8 %y) {{
start:
  br label %each
each:
  %k = phi i64 [0, %start], [%next, %each]
  %of_x = getelementptr [16 x [16 x i32]], ptr @tiles, i8 %x, i64 %row, i64 %k
  %of_y = getelementptr [16 x <16 x i32>], ptr @tiles, i8 %y, i64 %k
  %pair = load <1 x i32>, ptr %of_x
  %spread = shufflevector <1 x i32> %pair, <1 x i32> poison, <16 x i32> zeroinitializer
  %a = bitcast <16 x i32> %spread to <32 x bfloat>
  %b = load <32 x bfloat>, ptr %of_y
  %old = load <16 x float>, ptr %totals
  %new = call <16 x float> @dpbf16ps(<16 x float> %old, <32 x bfloat> %a, <32 x bfloat> %b)
  store <16 x float> %new, ptr %totals
  %next = add i64 %k, 1
  %more = icmp ult i64 %next, 16
  br i1 %more, label %each, label %end
end:
  ret void
}}

define <16 x float> @dpbf16ps(<16 x float> %total, <32 x bfloat> %a, <32 x bfloat> %b) {{
  %words_a = bitcast <32 x bfloat> %a to <16 x i32>
  %words_b = bitcast <32 x bfloat> %b to <16 x i32>
  %even_a = shl <16 x i32> %words_a, splat (i32 16)
  %even_b = shl <16 x i32> %words_b, splat (i32 16)
  %odd_a = and <16 x i32> %words_a, splat (i32 -65536)
  %odd_b = and <16 x i32> %words_b, splat (i32 -65536)
  %half = call <16 x float> @add_product(<16 x float> %total, <16 x i32> %odd_a, <16 x i32> %odd_b)
  %whole = call <16 x float> @add_product(<16 x float> %half, <16 x i32> %even_a, <16 x i32> %even_b)
  ret <16 x float> %whole
}}

define internal <16 x float> @add_product(<16 x float> %total, <16 x i32> %a, <16 x i32> %b) noinline {{
  %x = bitcast <16 x i32> %a to <16 x float>
  %y = bitcast <16 x i32> %b to <16 x float>
  %product = fmul <16 x float> %x, %y
  %sum = fadd <16 x float> %total, %product
  ret <16 x float> %sum
}}
"""


def with_plain_intrinsics(sources):
    if not any(map(INSTRUCTIONS.search, sources)):
        return sources
    return [*(INSTRUCTIONS.sub(r'"\1"', source) for source in sources), BODIES]
