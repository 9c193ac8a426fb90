"""The kernels of convolutions."""

from opgraph.ascend.kernels.table import always_ai_core, row

_CONV_2D = "Conv2d5HdBf16 Conv2d5HdFp16 Conv2d5HdFp1625HdFp32 Conv2d5HdFp32 Conv2dV2NCHW"
_CONV_3D = "Conv3d6HdBf16 Conv3d6HdFp16 Conv3d6HdFp32"

always_ai_core(_CONV_2D, "Conv2dWithFlag_Conv2D")
always_ai_core(_CONV_3D, "Conv3dv2WithFlag_Conv3DV2")
row(
    "Conv3dv26HdBf16 Conv3dv26HdFp16 Conv3dv26HdFp32 Conv3dv2NCDHWBf16 Conv3dv2NCDHWFp16"
    " Conv3dv2NCDHWFp32 Conv3dv2NCDHWHif8",
    "any",
    on={"310P 910": ""},
    ai_core="Conv3dv2WithFlag_Conv3DV2",
    ai_cpu=None,
)
always_ai_core(
    "ConvTranspose2d5HdBf16 ConvTranspose2d5HdF8e4m3fn ConvTranspose2d5HdFp16"
    " ConvTranspose2d5HdFp32 ConvTranspose2d5HdHif8",
    "ConvTranspose2dWithFlag_Conv2DTranspose",
)
always_ai_core(
    "ConvTranspose3d6HdBf16 ConvTranspose3d6HdF8e4m3fn ConvTranspose3d6HdFp16"
    " ConvTranspose3d6HdFp32 ConvTranspose3d6HdHif8",
    "ConvTranspose3dWithFlag_Conv3DTransposeV2",
)
row(_CONV_2D, "any", chips="950", ai_core="Conv2dWithFlag_Conv2DV2", ai_cpu=None)
row(_CONV_3D, "any", chips="310P 910", ai_core="Conv3dWithFlag_Conv3D", ai_cpu=None)
