"""The names of onnxruntime's graph transformers and rewrite rules, which its API does not list."""

_REWRITE_RULES = """
    EliminateIdentity EliminateSlice UnsqueezeElimination EliminateDropout ExpandElimination
    CastElimination CastChainElimination PreShapeNodeElimination NoopElimination DivMulFusion
    FuseReluClip GemmSumFusion GemmTransposeFusion NotWhereFusion ConvAddFusion ConvMulFusion
    ConvBNFusion Pad_Fusion MatMul_BatchNormalization_Fusion LabelEncoderFusion ClipQuantRewrite
    ReluQuantRewrite
"""
_TRANSFORMERS = """
    DoubleQDQPairsRemover ConstantSharing CommonSubexpressionElimination ConstantFolding
    MatMulAddFusion ReshapeFusion SliceConcatToSpaceToDepthFusion GeluFusionL1 LayerNormFusionL1
    QDQPropagationTransformer WeightBiasQuantization WhereDummyDq TransposeOptimizer
    TransposeOptimizer_CPUExecutionProvider QDQS8ToU8Transformer QDQSelectorActionTransformer
    GemmActivationFusion MatMulIntegerToFloatFusion DynamicQuantizeMatMulFusion ConvActivationFusion
    GeluFusionL2 LayerNormFusionL2 SimplifiedLayerNormFusion AttentionFusion EmbedLayerNormFusion
    GatherSliceToSplitFusion GatherToSliceFusion MatmulTransposeFusion BiasGeluFusion
    GroupQueryAttentionFusion SkipLayerNormFusion BiasSkipLayerNormFusion FastGeluFusion
    QuickGeluFusion SwiGluFusion BiasSoftmaxFusion BiasDropoutFusion MatMulScaleFusion
    MatMulActivationFusion MatMulNBitsFusion GroupQueryAttentionPreNormFusion
    QDQFinalCleanupTransformer NchwcTransformer NhwcTransformer ConvAddActivationFusion
    FuseFp16InitializerToFp32NodeTransformer
"""
PASSES = tuple((_REWRITE_RULES + _TRANSFORMERS).split())
