<PAMDataset>
  <PAMRasterBand band="1">
    <Description>B02</Description>
    <Histograms>
      <HistItem>
        <HistMin>765.36</HistMin>
        <HistMax>5478.64</HistMax>
        <BucketCount>25</BucketCount>
        <IncludeOutOfRange>0</IncludeOutOfRange>
        <Approximate>1</Approximate>
        <HistCounts>53166|209404|129329|13542|2827|689|282|130|75|44|34|29|18|12|5|3|3|1|1|2|2|0|0|1|1</HistCounts>
      </HistItem>
    </Histograms>
    <Metadata>
      <MDI key="STATISTICS_APPROXIMATE">YES</MDI>
      <MDI key="STATISTICS_MINIMUM">856</MDI>
      <MDI key="STATISTICS_MAXIMUM">5388</MDI>
      <MDI key="STATISTICS_MEAN">1102.603203125</MDI>
      <MDI key="STATISTICS_STDDEV">145.38692414854</MDI>
      <MDI key="STATISTICS_VALID_PERCENT">100</MDI>
    </Metadata>
  </PAMRasterBand>
  <PAMRasterBand band="2">
    <Description>B03</Description>
    <Histograms>
      <HistItem>
        <HistMin>423.26</HistMin>
        <HistMax>5401.740000000001</HistMax>
        <BucketCount>25</BucketCount>
        <IncludeOutOfRange>0</IncludeOutOfRange>
        <Approximate>1</Approximate>
        <HistCounts>6235|195694|77964|118727|7351|1770|1324|259|97|53|38|27|22|13|9|4|6|1|2|0|1|0|2|0|1</HistCounts>
      </HistItem>
    </Histograms>
    <Metadata>
      <MDI key="STATISTICS_APPROXIMATE">YES</MDI>
      <MDI key="STATISTICS_MINIMUM">519</MDI>
      <MDI key="STATISTICS_MAXIMUM">5306</MDI>
      <MDI key="STATISTICS_MEAN">884.17668457031</MDI>
      <MDI key="STATISTICS_STDDEV">198.98046631503</MDI>
      <MDI key="STATISTICS_VALID_PERCENT">100</MDI>
    </Metadata>
  </PAMRasterBand>
  <PAMRasterBand band="3">
    <Description>B04</Description>
    <Histograms>
      <HistItem>
        <HistMin>186.7</HistMin>
        <HistMax>6546.300000000001</HistMax>
        <BucketCount>25</BucketCount>
        <IncludeOutOfRange>0</IncludeOutOfRange>
        <Approximate>1</Approximate>
        <HistCounts>39653|193884|82547|56802|32176|2242|1266|753|130|57|31|18|19|5|5|5|2|2|1|0|0|0|0|1|1</HistCounts>
      </HistItem>
    </Histograms>
    <Metadata>
      <MDI key="STATISTICS_APPROXIMATE">YES</MDI>
      <MDI key="STATISTICS_MINIMUM">309</MDI>
      <MDI key="STATISTICS_MAXIMUM">6424</MDI>
      <MDI key="STATISTICS_MEAN">735.77540283203</MDI>
      <MDI key="STATISTICS_STDDEV">290.77178377922</MDI>
      <MDI key="STATISTICS_VALID_PERCENT">100</MDI>
    </Metadata>
  </PAMRasterBand>
  <PAMRasterBand band="4">
    <Description>B08</Description>
  </PAMRasterBand>
</PAMDataset>
